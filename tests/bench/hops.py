"""The time between two boots' workloads, as the host's clock sees it on the guest's console."""

import re
import shutil
import statistics
from dataclasses import replace

from kmatrix.formats.records import Ended
from kmatrix.results.history import read_history
from kmatrix.results.opening import load_history, open_image
from kmatrix.targets.qemu.guest import Guest
from tests.bench import kexec_loop
from tests.bench.figures import Figure
from tests.bench.turns import Listener, listen
from tests.system import harness
from tests.system.debian_guest import make_guest
from tests.system.test_released_image import build_with_the_release

# Single hops differ by a tenth or more.
HOPS = 16
BOOTS = 1000
RUNNING = "running nothing"
SCRIPT, SMALL_HOP = "a script that only kexecs", "a hop, `qemu` configuration"
# The workload's own few milliseconds count as part of the hop. On a busy host, a boot outlasts the usual
# watchdog.
MATRIX = """
workloads = ["nothing"]
rounds = {rounds}
{kernel}
[machine]
watchdog = 600
[variants.plain]
[workload.nothing]
command = "true"
warmup = 0
repeat = 1
"""


def hops(folder):
    ours, script = _sweep(small := _image(folder / "small", harness.SMALL)), _script(small)
    listen(folder, [ours, script], HOPS)
    yield from _figures(SMALL_HOP, ours, SCRIPT, script, 1.5)
    yield from _stages(small, ours)

    ours, script = _sweep(stock := _image(folder / "stock", harness.STOCK)), _script(stock)
    matrix = (folder / "stock/matrix.toml").read_text()
    (folder / "release").mkdir()
    release = _sweep(build_with_the_release(folder / "release", matrix))
    listen(folder, [ours, release, script], HOPS)
    yield from _figures("a hop, Debian's kernel", ours, "the first release's", release, 0.8)
    yield from _figures("the same", ours, SCRIPT, script)
    yield from _stages(stock, ours)


def reboot(folder):
    disk = make_guest(folder / "debian.img", "echo is up; reboot", kernel="linux-image-amd64", trimmed=False)
    ours, debian = _sweep(_image(folder, harness.SMALL)), Listener(Guest().command(disk), "is up")
    listen(folder, [ours, debian], 2)
    yield from _figures(SMALL_HOP, ours, "rebooting Debian", debian, 8, less=True)


def late(folder):
    image = _image(folder, harness.SMALL, BOOTS)
    copy = shutil.copyfile(image, folder / "late.img")
    with harness.boot(copy) as machine:
        machine.wait_for("boot 2 of")
    _repeat_a_boot(copy, until=BOOTS - HOPS - 3)
    first, last = _sweep(image), _sweep(copy)
    listen(folder, [first, last], HOPS)
    yield from _figures(f"a hop at the end of {BOOTS:,} boots", last, "one at their start", first, 1.2)


def _image(folder, kernel, rounds=HOPS + 2):
    folder.mkdir(exist_ok=True)
    return harness.build(folder, MATRIX.format(kernel=kernel, rounds=rounds))


def _sweep(image):
    return Listener(Guest().command(image), RUNNING)


def _script(image):
    return Listener([*Guest().machine(), *kexec_loop.arguments(image)], kexec_loop.MARK)


def _figures(what, ours, against, theirs, target=None, *, less=False):
    yield Figure(what, ours.interval("wall"), against, theirs.interval("wall"), target, less)
    yield Figure("- in QEMU's CPU time", ours.interval("cpu"), "", theirs.interval("cpu"), target, less)


def _stages(image, sweep):
    """Where a hop's time goes. The stages within the new kernel are by its own clock."""
    running, leaving = sweep.times("wall"), sweep.times("wall", "kmatrix: boot ")
    uptimes = [_uptime(line.text, RUNNING) for line in sweep.lines if RUNNING in line.text]
    inits = [
        _uptime(recorded.arrived.log, "Run /init")
        for recorded in load_history(image).recorded_boots
        if recorded.arrived
    ]
    hops = [
        {
            "the empty workload and its records": leaving[n] - running[n - 1],
            "loading, the jump and unpacking the kernel": running[n] - leaving[n] - uptimes[n],
            "the kernel's start, with the initramfs": inits[n],
            "init, Python, drivers and verifying": uptimes[n] - inits[n],
        }
        for n in range(1, HOPS + 1)
    ]
    for stage in hops[0]:
        seconds = statistics.mean(hop[stage] for hop in hops)
        yield Figure(f"- {stage}", seconds, "the hop", sweep.interval("wall"))


def _uptime(log, message):
    return float(re.search(rf"\[ *([\d.]+)\].*{message}", log)[1])


def _repeat_a_boot(image, until):
    """Fill the journal with copies of the records of its first good boot."""
    with open_image(image, write=True) as journal:
        history = read_history(journal)
        position, real = history.position, next(b for b in history.recorded_boots if b.status == "ok")
        if position.pending:
            journal.append(Ended("ok"))
            position = position.after(Ended("ok"))
        while position.finished < until:
            number, cell = position.next_boot()
            attempt = replace(real.attempt, round=number, cell=cell, progress=position.progress)
            for record in (attempt, real.arrived, *real.measured, real.ended):
                journal.append(record)
                position = position.after(record)
