"""How a run of QEMU ends. The guests are boot sectors, or a shell script that stands for QEMU."""

import shlex
import shutil

import pytest

from kmatrix.formats.workloads import Workload
from kmatrix.host.errors import Failure
from kmatrix.results.opening import open_journal
from kmatrix.targets.qemu.guest import Guest
from kmatrix.targets.qemu.running import run_guest
from kmatrix.targets.qemu.sweep import patience_for
from tests.unit.fake_machine import FakeMachine, every_boot, finished, make_plan


@pytest.fixture
def machine(tmp_path):
    return FakeMachine(tmp_path, make_plan(), size=1 << 20)


def run(machine, command):
    with open_journal(machine.path) as journal:
        return run_guest(command, journal, machine.path.with_name("log"), patience=30)


def script(*steps):
    return ["sh", "-c", "; ".join(steps)]


def says(message):
    return f"echo {shlex.quote(f'[    1.000000] kmatrix: {message}')}"


def sweeps(machine):
    """A step of a script, which writes to the journal what `machine` would."""
    before = machine.path.read_bytes()
    machine.power_on()
    after = shutil.copy(machine.path, machine.path.with_name("after"))
    machine.path.write_bytes(before)
    return shlex.join(["cp", str(after), str(machine.path)])


def test_the_journal_alone_makes_a_sweep_complete(machine):
    with pytest.raises(Failure, match="QEMU ended with status 0 before the sweep did"):
        run(machine, script(says("the sweep is complete: 6 of 6 boots finished")))
    assert finished(run(machine, script(sweeps(machine)))) == every_boot()


def test_a_stop_is_read_from_the_journal_unless_an_earlier_run_left_it(machine):
    machine.changes = lambda: {"memory": 1}
    with pytest.raises(Failure, match="the sweep stopped: too little memory"):
        run(machine, script(sweeps(machine)))
    with pytest.raises(Failure, match="QEMU ended with status 3"):
        run(machine, script("exit 3"))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (says("stopped: too little memory"), "^the sweep stopped: too little memory$"),
        ("echo '---[ end Kernel panic - not syncing: no init'", "(?s)^the launcher panicked.*no init$"),
    ],
)
def test_a_launcher_that_halts_is_quoted_and_not_waited_for(machine, step, message):
    with pytest.raises(Failure, match=message):
        run(machine, script(step, says("still here")))


NO_TIMER = 'echo "---[ end Kernel panic - not syncing: IO-APIC + timer doesn\'t work!"'


def test_a_launcher_that_missed_its_timer_is_started_again(machine, tmp_path):
    at_first = f"if mkdir {shlex.quote(str(tmp_path / 'started'))}; then {NO_TIMER}; exit; fi"
    assert finished(run(machine, script(at_first, sweeps(machine)))) == every_boot()


def test_a_launcher_that_always_misses_its_timer_is_given_up(machine, capsys):
    with pytest.raises(Failure, match="the host is very busy"):
        run(machine, script(NO_TIMER))
    assert capsys.readouterr().err.count("Starting the guest again") == 5


def test_a_cell_cannot_end_the_run_by_what_it_prints(machine, capsys):
    run(machine, script(sweeps(machine), says("stopped: by a workload"), says("still here")))
    assert capsys.readouterr().err == "still here\n"


def test_a_stop_that_a_cell_could_not_save_is_quoted_once_the_guest_is_off(machine):
    machine.fault = lambda step: machine.finish(saved=False) if step == "measure" else None
    with pytest.raises(Failure, match="the sweep stopped: the disk is gone"):
        run(machine, script(sweeps(machine), says("stopped: the disk is gone")))


def test_a_guest_that_qemu_pauses_for_a_full_disk_is_not_waited_for(machine, tmp_path):
    write_a_sector_and_halt = bytes.fromhex("b80103 b90200 30f6 cd13 f4 ebfd")  # by the BIOS's int 13h
    (tmp_path / "disk").write_bytes(write_a_sector_and_halt.ljust(510, b"\0") + b"\x55\xaa" + bytes(1 << 20))
    (tmp_path / "faults").write_text('[inject-error]\nevent = "write_aio"\nerrno = "28"\n')
    drive = f"if=virtio,format=raw,file=blkdebug:{tmp_path}/faults:{tmp_path}/disk"
    with pytest.raises(Failure, match="QEMU paused the guest, because its disk failed: No space left"):
        run(machine, [*Guest(cpu="qemu64", cpus=1, memory=16).machine(), "-drive", drive])


def test_a_launcher_that_halts_after_a_reset_is_not_taken_for_a_cell(machine):
    machine.fault = lambda step: machine.finish(saved=False) if step == "measure" else None
    # The script's arguments are those for QEMU's monitor.
    reset = """echo '{"event": "RESET"}' >&${1##*=}"""
    steps = sweeps(machine), reset, says("stopped: no disk"), says("still here")
    with pytest.raises(Failure, match="the sweep stopped: no disk"):
        run(machine, ["bash", *script(*steps)[1:]])


def test_qemu_waits_for_as_long_as_the_agent_allows_a_large_scratch_area():
    large = Workload("large", timeout=10, scratch=500 * 10**9)
    assert patience_for(make_plan(workloads=(large,))) > large.allowance > 500_000
