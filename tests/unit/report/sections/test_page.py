"""The default page: short, in the reader's units, and with the risk beside the gain."""

import re
from dataclasses import replace

import pytest

from kmatrix.formats.journal import frame
from kmatrix.formats.mitigations import State
from kmatrix.formats.records import Ended, Reviewed
from kmatrix.formats.workloads import Container, Metric
from kmatrix.mitigations.evidence import read_states
from kmatrix.mitigations.table import rules
from kmatrix.plan.load import load_matrix
from kmatrix.plan.table import load_table
from kmatrix.report.analysis import analyse
from kmatrix.report.read.inputs import load
from kmatrix.report.write import plots
from tests.unit.plan.matrices import STOCK
from tests.unit.report.made_up import (
    ON_AND_OFF,
    cell,
    columns,
    report,
    run,
    sweep,
    table,
    with_workload,
    words,
)
from tests.unit.report.smoke import smoke


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal.bin"


def measured(path, **metrics):
    """Each metric has its unit, its direction, and its value in the variants a and b."""
    rows = [
        ("h", number, "k", variant, "w", name, unit, better, value * (1 + 1e-4 * (number % 3) * place))
        for number in range(6)
        for name, (unit, better, *values) in metrics.items()
        for place, (variant, value) in enumerate(zip("ab", values, strict=True))
    ]
    return table(path, rows)


@pytest.mark.parametrize(
    ("seed", "noise"), [(seed, noise) for seed in range(3) for noise in (0.02, 0.1, 0.4)]
)
def test_the_smoke_sweep_takes_50_lines_and_keeps_every_warning(path, seed, noise):
    lines = run(smoke(path, seed, noise)).out.splitlines()
    assert len(lines) <= 50 and lines[2].startswith("- pti slows")
    assert all(warning in " ".join(" ".join(lines).split()) for warning in report(path)["warnings"])


@pytest.mark.parametrize(
    ("metric", "sentence", "row"),
    [
        (("requests/s", "higher", 200, 150), "gives 25% fewer requests/s (200 to 150)", "-25%"),
        (("requests/s", "higher", 268, 1219), "gives 4.5 times as many requests/s (268 to 1,219)", "4.55x"),
        (("ms", "lower", 200.5, 250.6), "takes 25% longer (200 to 251 ms)", "+25%"),
        (("ms", "lower", 1219, 268), "takes 78% less time (1,219 to 268 ms)", "-78%"),
        (("ms", "lower", 50000, 10.1), "takes 99.980% less time (50,000 to 10.1 ms)", "-99.980%"),
        (("score", "higher", 80.1, 240.3), "is 3.0 times as high (80.1 to 240 score)", "3.00x"),
    ],
)
def test_a_change_is_in_the_metrics_own_unit_and_direction(path, metric, sentence, row):
    text = run(measured(path, m=metric)).out
    assert sentence in " ".join(text.split())
    (line,) = (line for line in text.splitlines() if line.endswith(("slower", "faster", "better")))
    assert f" {row} " in line and set(re.findall(r"\d([%x])", line)) == {row[-1]}


def test_a_mean_of_throughput_and_latency_heads_nothing(path):
    measured(path, rate=("requests/s", "higher", 200, 150), latency=("ms", "lower", 4.1, 9.1))
    assert "mean" not in words(path)
    assert re.search(r"w/rate .* w/latency .* w \(mean slowdown of 2\)", words(path, "--all"))
    assert len(report(path)["summaries"]) == 1


@pytest.mark.parametrize("metric", [("requests/s", "higher", 268, 1219), ("ms", "lower", 1219, 268)])
def test_the_better_bar_is_the_longer(path, metric):
    with plots.drawing():
        drawn = plots.plots(analyse(load([measured(path, m=metric)])), False)
        axes = next(plot for plot in drawn if plot.kind == "bars").figure.axes[0]
    assert [bars[0].get_width() for bars in axes.containers] == pytest.approx([100, 455], abs=1)
    assert "a bigger bar is better" in axes.get_xlabel()


def test_unclear_says_what_is_ruled_out(path):
    found = report(columns(path, a=[100.1] * 6, b=[90.1, 112.1, 95.1, 108.1, 99.1, 104.1]))
    assert found["comparisons"][0]["interval"] == pytest.approx((0.927, 1.10), abs=0.002)
    assert "anything beyond 10% longer or 7.3% less time is ruled out" in found["findings"][0]


def test_the_lead_and_the_advice_follow_the_primary_metrics(path):
    def change(boot):
        on = boot.cell.variant == "on"
        values = {"steady": 100.01, "noisy": 100.0 + on * (boot.round % 2 * 9 - 2), "big": 100.01 + 50 * on}
        metrics = (Metric(name, "ns", "lower", (value,)) for name, value in values.items())
        boot.result = replace(boot.result, metrics=tuple(metrics))

    assert "kmatrix extend" in words(sweep(path, change=change))
    first, last = report(sweep(path, change=change, primary=("syscall/steady",)))["findings"]
    assert first.startswith("In syscall/steady, 6.1/on makes no difference") and "syscall/big" in first
    assert last.endswith("The primary ones need no more rounds.")


def test_the_risk_stands_beside_the_cost_and_no_variant_reads_as_safe(path):
    pti, retpoline, *_ = report(smoke(path))["findings"]
    assert pti.endswith("off exposes Meltdown (CVE-2017-5754): a local process can read the kernel's memory.")
    assert "Spectre v2 (CVE-2017-5715)" in retpoline and "CVE-2024-28956" in retpoline
    assert "No variant is safe" in words(path) and "nothing more" not in words(path, "--all")
    assert "MDS (CVE-2018-12126" in words(path, "--all")


def test_every_row_of_the_table_says_what_it_leaves_open():
    for name, row in load_table().items():
        assert row.part_of or (row.attack.name and row.attack.cves), name
        assert row.part_of or re.search("a local process|a guest|a browser tab", row.attack.risk), name


@pytest.mark.parametrize(
    ("name", "off", "on", "said"),
    [
        ("pti", State("not affected"), State("on"), "unaffected by Meltdown"),
        ("smt", State("off"), State("on"), "The variant on exposes attacks between a core's threads"),
        ("ssbd", State("on", "prctl"), State("on", "on"), "on and prctl need not protect alike against Spec"),
        ("gds", State("absent"), State("on"), "The variant off exposes Downfall"),
        ("newer", State("off", vulnerable=True), State("on"), "exposes the flaw newer"),
        ("mine", State("off", vulnerable=True), State("on"), "exposes Mine (CVE-2030-1234): a guest can."),
    ],
)
def test_what_is_exposed_goes_by_what_the_boots_showed(path, name, off, on, said):
    def change(boot):
        boot.states = {name: on if boot.cell.variant == "on" else off}

    row = '[mitigation.mine]\nfile = "mine"\nattack = "Mine"\ncves = ["CVE-2030-1234"]\nrisk = "a guest can"'
    assert said in words(sweep(path, change=change, planned=lambda plan: replace(plan, matrix=row)))


@pytest.mark.parametrize(
    ("parameter", "flag", "exposed"),
    [
        ("mitigations=off", "vmx", ["l1tf", "itlb_multihit"]),
        ("l1tf=off", "vmx", ["l1tf"]),
        ("nopti", "vmx", []),
        ("mitigations=off", "fpu", []),
    ],
)
def test_attacks_from_guests_are_listed_though_the_sweep_ran_none(path, parameter, flag, exposed):
    def change(boot):
        said = {"l1tf": "Mitigation: PTE Inversion", "itlb_multihit": "KVM: Mitigation: VMX disabled"}
        boot.facts = replace(boot.facts, cpu_flags=(flag,), vulnerabilities=said)
        boot.states = read_states(rules(load_table()), boot.facts, None)

    sweep(path, [cell("default"), replace(cell("off"), parameters=(parameter,))], rounds=2, change=change)
    for options in ([], ["--public"]):
        assert [attack["mitigation"] for attack in report(path, *options)["attacks"]] == exposed


def test_many_attacks_get_a_list_of_their_own(path):
    names = ("pti", "spectre_v2", "mds", "retbleed", "gds")
    cells = [cell("off", **dict.fromkeys(names, False)), cell("on", **dict.fromkeys(names, True))]
    listed = words(sweep(path, cells)).partition("What switching off exposes")[2]
    assert all(load_table()[name].attack.cves[0] in listed for name in names)


def test_only_boot_parameters_are_given_as_boot_parameters(path):
    off, on = ON_AND_OFF
    built = replace(off.info, compiled=True, image_sha256="other", options={"PAGE_TABLE_ISOLATION": "n"})
    off = replace(off, info=built, sysctls={"vm.swappiness": "1"}, microcode={"306c3": (0x28,)})

    def change(boot):
        boot.facts = replace(boot.facts, microcode="0x28" if boot.cell.microcode else "0x1")
        boot.ended = Ended("unverified") if boot.cell.variant == "never" else boot.ended

    text = words(sweep(path, [on, off, cell("never")], change=change)).partition("To keep a variant == ")[2]
    assert text.startswith(
        "off boot with pti=off; set vm.swappiness=1; use its own build, which has pti compiled out; "
        "load microcode 0x28 on boot with pti=on; load microcode 0x1 Put"
    )
    assert all(part in text for part in ("update-grub", "sysctl.d", "kmatrix deb", "To undo it"))


def test_a_hosts_own_parameters_are_not_to_be_added(path):
    info = replace(ON_AND_OFF[0].info, origin={"source": "installed:6.1.0"})
    cells = [replace(c, info=info, parameters=("intel_iommu=on", *c.parameters)) for c in ON_AND_OFF]
    assert "off boot with pti=off on boot with pti=on" in words(sweep(path, cells))


def at(time, **facts):
    def change(boot):
        boot.ended, boot.facts = Ended("ok", time=time + 86400 * boot.round), replace(boot.facts, **facts)

    return change


def test_the_title_and_the_dates_are_in_every_report(path):
    sweep(path, change=at(1.8e9), rounds=2, planned=lambda plan: replace(plan, title="Web <tier>"))
    assert run(path).out.startswith("Web <tier>\n====") and "2027-01-15 to 2027-01-16" in words(path)
    assert run(path, "--format", "markdown").out.startswith("# Web &lt;tier&gt;")
    found = report(path)
    assert (found["title"], found["started"]) == ("Web <tier>", "2027-01-15T08:00:00+00:00")


def test_a_title_is_one_line_and_leaves_the_seed_alone(tmp_path):
    (tmp_path / "a.toml").write_text(STOCK)
    (tmp_path / "b.toml").write_text(f'title = "Web\\n tier"\n{STOCK}')
    plain, titled = (load_matrix(tmp_path / name) for name in ("a.toml", "b.toml"))
    assert (titled.title, titled.seed) == ("Web tier", plain.seed)


def test_two_sweeps_of_one_machine_lead_with_what_changed(tmp_path):
    def later(boot):
        at(1.81e9, microcode="0x28")(boot)
        boot.states["mds"] = State("on")

    def earlier(boot):
        at(1.8e9, microcode="0x1")(boot)
        boot.states["mds"] = State("absent")

    updated = [replace(c, info=replace(c.info, release="6.1.9", image_sha256="")) for c in ON_AND_OFF]
    old = sweep(tmp_path / "old", change=earlier, rounds=1, planned=with_workload(packages={"nginx": "1.22"}))
    new = sweep(
        tmp_path / "new", updated, change=later, rounds=1, planned=with_workload(packages={"nginx": "1.24"})
    )
    assert report(new, old)["findings"][0] == (
        "What changed from sweep 2 (2027-01-15) to sweep 1 (2027-05-11): kernel from 6.1.0 (build 6.1) to "
        "6.1.9; microcode from 0x1 to 0x28; packages nginx from 1.22 to 1.24; mitigations mds from absent "
        "from this kernel to on."
    )
    again = sweep(
        tmp_path / "again", change=earlier, rounds=1, planned=with_workload(packages={"nginx": "1.22"})
    )
    assert "nothing in kernel, microcode, packages and mitigations" in report(old, again)["findings"][0]
    hosts = [sweep(tmp_path / name, host=name, rounds=1) for name in "ab"]
    assert "What changed" not in words(*hosts)


def test_a_new_container_image_is_a_change_of_packages(tmp_path):
    sweeps = [
        sweep(tmp_path / c, rounds=1, planned=with_workload(image=Container("app.tar", f"sha256:{c * 64}")))
        for c in "ab"
    ]
    said = "packages in syscall's image from sha256:aaaaaaaaaaaa to sha256:bbbbbbbbbbbb. Unchanged: kernel"
    assert said in report(*sweeps)["findings"][0]


def test_an_upgrade_of_the_installed_system_is_a_change_of_packages(tmp_path):
    def installed(key):
        return lambda plan: replace(plan, installed=True, rootfs={"packages": key, "boot parameters": key})

    sweeps = [sweep(tmp_path / c, rounds=1, planned=installed(c)) for c in "ab"]
    first = report(*sweeps)["findings"][0]
    assert "packages of the installed system from checksum a to checksum b; settings of the system's" in first


def test_an_unclear_verdict_beside_an_interval_without_zero_is_explained(path):
    def made(rise):
        rows = [
            (
                "h",
                n,
                "k",
                variant,
                "w",
                f"m{m}",
                "ms",
                "lower",
                100.01 + on * (rise * (m == 0) + 3 * (-1) ** n),
            )
            for n in range(6)
            for m in range(9)
            for on, variant in enumerate("ab")
        ]
        return table(path, rows)

    first = report(made(4))["comparisons"][0]
    assert first["verdict"] == "unclear" and first["interval"][0] > 1
    assert "allows for how many figures" in words(path)
    assert "allows for how many figures" not in words(made(1))


def test_an_unclear_mean_whose_interval_leaves_out_zero_is_explained_too(path):
    # The two metrics' noise mostly cancels in their mean.
    rows = [
        ("h", n, "k", variant, "w", f"m{m}", "ms", "lower", 100.01 + on * (4.5 + (-1) ** n * (18 * m - 6)))
        for n in range(6)
        for m in range(2)
        for on, variant in enumerate("ab")
    ]
    text = words(table(path, rows))
    assert re.search(r"mean of 2\) \+\S+ \+\S+ to \+\S+ unclear", text)
    assert "allows for how many figures" in text


def test_a_mean_that_is_proven_before_its_metrics_is_told(path):
    rows = [
        (
            "h",
            number,
            "k",
            variant,
            "w",
            name,
            "ms",
            "lower",
            100.1 * (1.05 * 1.1 ** (side * (-1) ** number)) ** on,
        )
        for number in range(6)
        for name, side in (("m", 1), ("n", -1))
        for on, variant in enumerate("ab")
    ]
    assert "As a whole, w is slower for k/b against k/a: it takes 5% longer" in words(table(path, rows))


def test_a_sweep_that_ended_itself_says_why_also_in_public(path):
    sweep(path, boots=8, planned=lambda plan: replace(plan, until="settled"), host="db7")
    path.write_bytes(path.read_bytes() + frame(Reviewed(4, 0, "settled")))
    for host, options in (("db7", []), ("A", ["--public"])):
        text = words(path, *options)
        assert f"The sweep on {host} stopped after 4 of at most 8 rounds, as all was settled" in text
        assert "repeated looks" in text and "extend" not in text
