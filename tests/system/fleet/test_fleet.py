"""`kmatrix fleet` over real SSH, into Debian guests that really shut down."""

import pytest

from kmatrix.formats.records import Launched
from kmatrix.results.opening import load_history, open_journal
from tests.system.debian_guest import QUICK
from tests.system.fleet.guests import FUSE, PATIENCE, Guests
from tests.system.harness import build, report
from tests.system.launch.server import QUICK_CELL as SERVERS_CELL

# An image in a file needs device-mapper. Of Debian's kernels this boots fastest, but it has no watchdog.
CLOUD = 'launcher = "debian"\n[kernels.debian]\nbinary = "debian:linux-image-cloud-amd64"\n'
UNGUARDED = "--without-watchdog"
QUICK_CELL = SERVERS_CELL.replace('cmdline = "', 'cmdline = "no_timer_check ')
INSTALLED = '[kernels.debian]\nbinary = "host"\n'
# The hosts and variants of examples/three-servers.toml. The host would have to compile `syscall`.
STUDY = f"""
rounds = 1
hosts = ["first", "second", "third"]
workloads = ["fuse", "syscall"]
quick = true
KERNEL
[variants.baseline]
[variants.no-mitigations]
mitigations = false
[variants.no-smt]
smt = false
[machine]
watchdog = 300
[workload.syscall]
metrics = ["getppid"]
{FUSE}
"""
OPTIONS = ("--yes", "--poll", "20s", "--resume-after", "1s", "--patience", f"{PATIENCE}s")
# A guest that shares a core with others never seems quiet.
NOISY = ("--busy", "1000")


@pytest.mark.slow
def test_one_host_outlives_a_killed_controller_and_is_left_as_it_was(tmp_path):
    """The service that resumes has to run from the fleet's copy of kmatrix, or the sweep never ends."""
    image = build(tmp_path, f'rounds = 1\nworkloads = ["fuse"]\n{CLOUD}{QUICK_CELL}{FUSE}')
    with Guests(tmp_path, {"only": ""}, QUICK).running() as guests:
        with guests.controller(image, *OPTIONS, UNGUARDED) as controller:
            guests.wait_until_said(controller, "only: (sweeping|away)")
        with guests.controller(image, *OPTIONS, UNGUARDED) as controller:
            assert controller.wait(PATIENCE) == 0, guests.said
        assert guests.left_behind("only") == ""
    boots = report(tmp_path / "results")["boots"]
    assert [(boot["host"], boot["status"]) for boot in boots] == [("only", "ok")]
    assert launches(tmp_path, "only") == 1


@pytest.mark.optin
@pytest.mark.parametrize("way", ["launch", "system"])
def test_three_hosts_outlive_a_panic_and_a_killed_controller(tmp_path, way):
    if way == "launch":
        arguments, parameters = [build(tmp_path, STUDY.replace("KERNEL", CLOUD)), *OPTIONS, UNGUARDED], QUICK
    else:
        (tmp_path / "matrix.toml").write_text(STUDY.replace("KERNEL", INSTALLED))
        # Each cell inherits these, so the baseline has every mitigation but the dearest to emulate.
        arguments, parameters = ["matrix.toml", *OPTIONS, *NOISY], QUICK.replace("mitigations=off", "nopti")
    fuses = {"first": "", "second": "ok panic", "third": ""}
    with Guests(tmp_path, fuses, parameters, threads=2).running() as guests:
        with guests.controller(*arguments) as controller:
            guests.wait_until_said(controller, "third: (sweeping|away)")
        with guests.controller(*arguments) as controller:
            assert controller.wait(3 * PATIENCE) == 0, guests.said
        assert [guests.left_behind(name) for name in fuses] == [""] * 3
    assert [name for name in fuses if b"Kernel panic" in (tmp_path / f"{name}.log").read_bytes()] == [
        "second"
    ]
    assert "second: sweeping" not in guests.said.partition("first: back from the rehearsal")[0]
    boots = report(tmp_path / "results")["boots"]
    assert [boot["host"] for boot in boots if boot["status"] != "ok"] == ["second"]
    histories = [load_history(tmp_path / "results/hosts" / name) for name in fuses]
    square = [[boot.cell.variant for boot in h.recorded_boots if boot.status == "ok"] for h in histories]
    for line in (*square, *zip(*square, strict=True)):
        assert sorted(line) == ["baseline", "no-mitigations", "no-smt"]
    threads = {(b.cell.variant, b.facts.cpus_online) for h in histories for b in h.recorded_boots if b.facts}
    assert threads == {("baseline", 2), ("no-mitigations", 2), ("no-smt", 1)}
    assert "third" in (tmp_path / "results/report.html").read_text()
    if way == "launch":
        # A rehearsal on the first, and a resume on the second.
        assert [launches(tmp_path, name) for name in fuses] == [2, 2, 1]


@pytest.mark.optin
def test_a_sweep_of_the_installed_system_is_cancelled_from_the_desk(tmp_path):
    (tmp_path / "matrix.toml").write_text(f'rounds = 3\nworkloads = ["fuse"]\n{INSTALLED}{QUICK_CELL}{FUSE}')
    with Guests(tmp_path, {"only": "ok dawdle"}, QUICK).running() as guests:
        with guests.controller("matrix.toml", *OPTIONS, *NOISY) as controller:
            guests.wait_until_said(controller, "only: sweeping, 1 of 3")
            with guests.controller("--cancel", "--poll", "10s") as canceller:
                assert (controller.wait(PATIENCE), canceller.wait(PATIENCE)) == (1, 0), guests.said
        assert guests.left_behind("only") == ""
    history = load_history(tmp_path / "results/hosts/only")
    assert (history.position.finished, history.stopped) == (1, "it was cancelled")


def launches(folder, name):
    with open_journal(folder / "results/hosts" / name) as journal:
        return sum(entry.kind is Launched for entry in journal.entries())
