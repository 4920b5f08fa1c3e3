from kmatrix.formats.journal import Journal
from kmatrix.targets.qemu.early_console import EarlyConsole
from tests.unit.fake_machine import FakeMachine, die, make_plan


def test_what_a_lost_retry_printed_is_shown_once_and_added_to_its_attempt(tmp_path, capsys):
    machine = FakeMachine(tmp_path, make_plan("a", 1, early_console="earlyprintk=vga"))
    with machine.path.open("r+b") as file:
        early = EarlyConsole(Journal(file.fileno()))

        def halt_three_times(step):
            if step == "prepare" and machine.starts <= 3:
                early.hear("Requires 5-level paging")
                early.reset()
                die()

        machine.fault, machine.say = halt_three_times, lambda words: early.hear(f"[ 1.0] kmatrix: {words}")
        before = machine.power_on()
        early.save()
    after = machine.history()
    assert ["5-level" in each.log for each in after.recorded_boots] == [False, True, True, False]
    assert (after.position, after.last_step) == (before.position, before.last_step)
    assert capsys.readouterr().err.count("Requires 5-level paging") == 1
