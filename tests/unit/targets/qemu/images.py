"""Images that cannot boot, and that a fake machine can sweep."""

from kmatrix.agent.next_step import SweepLimits
from kmatrix.formats.journal import frame
from kmatrix.formats.plan import Settings
from kmatrix.image.disk import Disk
from tests.unit.fake_machine import FakeMachine, make_plan


def with_image(folder, pin=(), **changes):
    plan = make_plan(settings=Settings(console="ttyS0", pin=pin), **changes)
    machine = FakeMachine(folder, plan)
    (folder / "boot").write_bytes(bytes(1 << 20))
    with machine.path.open("w+b") as file:
        disk = Disk(file, folder / "boot")
        disk.add(b"a kernel")
        disk.finish((b"", b""), frame(plan), 1 << 20, None)
    return machine


def begun(folder, cpu):
    machine = with_image(folder)
    machine.limits, machine.changes = SweepLimits(rehearsal=True), lambda: {"cpu_model": cpu}
    machine.power_on()
    return machine
