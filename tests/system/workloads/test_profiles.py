"""Profiles and kept files, from real sweeps."""

import pytest

from tests import container_images
from tests.system import harness, made_up_history

# On a busy host the kernel would otherwise give up on its clock, which ends a boot's workloads.
PTI = """
[variants.off]
pti = false
cmdline = "tsc=reliable"
[variants.on]
pti = true
cmdline = "tsc=reliable"
"""
GETPPID = '[workload.syscall]\nmetrics = ["user_loop", "getppid"]\nparameters = { sample_ms = 25.0 }\n'
UNDER_PERF = "cat /proc/[0-9]*/cmdline | grep -q 'kernel-callchain[s]'"


def only(report, workload):
    (profile,) = (each for each in report["profiles"] if each["workload"] == workload)
    return profile


def test_a_profile_finds_the_cost_of_pti_for_the_same_work_and_files_come_back(tmp_path):
    matrix = f"""
profile = true
quick = true
rounds = 2
workloads = ["syscall", "broken"]
sysctl = {{ kernel.kptr_restrict = 2 }}
{harness.SMALL}{PTI}{GETPPID}
[workload.broken]
user = "nobody"
command = "{UNDER_PERF} && echo perf >run.log || echo alone >run.log; ln -s /etc/passwd link.log; false"
keep = ["*.log"]
"""
    image = harness.build(tmp_path, matrix)
    report = harness.sweep(image, "--cpus", "1", status=1)
    (profile,) = report["profiles"]
    assert (profile["variant"], profile["baseline_variant"]) == ("on", "off")
    assert (profile["event"], profile["parts"], profile["boots"]) == ("cpu-clock", ["getppid"], 2)
    # Both cells ran getppid for the same time, so their samples alone would show no growth.
    assert profile["busy"]["change"] > 2
    assert any("entry code" in symbol["what"] for symbol in profile["symbols"][:3]), profile["symbols"][:5]

    told = harness.kmatrix("collect", image, "-o", tmp_path / "results").stderr
    assert "not kept of broken, on 4 of its boots: links, devices and the like: link.log" in told
    kept = sorted(tmp_path.glob("results/kept/*/broken/*"))
    assert [(path.name, path.read_text()) for path in kept] == [("run.log", "alone\n")] * 4
    assert harness.report(tmp_path / "results")["profiles"] == [profile]


@pytest.mark.optin
def test_servers_and_containers_are_profiled_and_a_panic_under_perf_costs_no_figure(tmp_path):
    container_images.layered(tmp_path / "app.tar")
    matrix = f"""
profile = true
quick = true
rounds = 1
workloads = ["http", "app", "wrk", "shy", "fatal"]
{harness.SMALL}{PTI}
[workload.http]
parameters = {{ requests = 50, downloads = 10, samples = 1 }}
[workload.app]
image = "app.tar"
setup = "echo $(id -u) > /data/who"
command = "i=0; while [ $i -lt 30 ]; do i=$(echo $((i + 1))); done"
keep = ["/data/who"]
[workload.wrk]
debian = ["nginx-light", "wrk"]
setup = "nginx"
command = "wrk --threads 1 --connections 2 --timeout 60s --duration 2s http://localhost/"
teardown = "nginx -s stop"
results = {{ format = "wrk" }}
keep = ["/var/log/nginx"]
keep_mb = 0.002
[workload.shy]
command = "! {UNDER_PERF}"
[workload.fatal]
command = "if {UNDER_PERF}; then echo c >/proc/sysrq-trigger; fi"
"""
    image = harness.build(tmp_path, matrix)
    report = harness.sweep(image)
    assert [boot["status"] for boot in report["boots"]] == ["ok"] * 2
    assert {row["workload"] for row in report["comparisons"]} == {"http", "app", "wrk", "shy", "fatal"}
    scales = {profile["workload"]: profile["scaled_by"] for profile in report["profiles"]}
    assert scales == {"http": ["wall"], "app": ["wall"], "wrk": ["Requests/sec", "Transfer/sec"]}
    assert any(symbol["symbol"].startswith("tcp_") for symbol in only(report, "wrk")["symbols"])
    warnings = "\n".join(report["warnings"])
    assert "shy has no profile on 2 boots" in warnings
    assert "failed when it ran again under perf" in warnings
    assert "fatal has no profile on 2 boots" in warnings

    harness.kmatrix("collect", image, "-o", tmp_path / "results")
    names = {
        str(p.relative_to(b)) for b in tmp_path.glob("results/kept/*") for p in b.rglob("*") if p.is_file()
    }
    assert names == {"app/data/who", "wrk/var/log/nginx/error.log", "wrk/var/log/nginx/access.log.tail"}


@pytest.mark.optin
def test_sixty_instructions_are_found_by_name_and_the_timed_figures_stay_the_same(tmp_path):
    (number, function), *_ = made_up_history.CULPRITS["one"].items()
    kernels = "".join(
        f'[kernels.{name}]\nconfig = "qemu"\n'
        f'source = "git:{made_up_history.repository()}#{made_up_history.commit("one", at)}"\n'
        for name, at in (("parent", number - 1), ("culprit", number))
    )
    matrix = f'quick = true\nlauncher = "parent"\n{kernels}[variants.default]\n'
    reports = []
    matrix += 'cmdline = "no_timer_check"\n[workload.syscall]\nmetrics = ["getppid"'
    others = ', "clock_syscall", "read_1", "stat", "mmap", "fault_anon", "fork", "pipe_1", "udp_1", "poll_10"'
    for name, head, more in (("with", "rounds = 3\nprofile = true", others), ("without", "rounds = 1", "")):
        (tmp_path / name).mkdir()
        image = harness.build(tmp_path / name, f"{head}\n{matrix}{more}]\n")
        harness.kmatrix("qemu", image, "--count")
        reports.append(harness.report(image))
    assert function in [symbol["symbol"] for symbol in only(reports[0], "syscall")["symbols"][:3]]
    timed = [next(row for row in each["comparisons"] if row["metric"] == "getppid") for each in reports]
    assert timed[0]["value"] == pytest.approx(timed[1]["value"], rel=0.005)
    narrow = harness.report(tmp_path / "with/sweep.img", "--metrics", "syscall/getppid")
    first = only(narrow, "syscall")["symbols"][0]
    assert (first["symbol"], first["clear"]) == (function, True)
    assert first["change"] == pytest.approx(timed[0]["slowdown"] - 1, rel=0.3)
