"""The time between two boots' workloads, as the host's clock sees it on the guest's console."""

import itertools
import os
import re
import statistics
import time
from dataclasses import replace

from kmatrix.formats.records import Ended
from kmatrix.host import process
from kmatrix.initramfs import archive
from kmatrix.results.history import read_history
from kmatrix.results.opening import load_history, open_image
from kmatrix.targets.qemu.guest import Guest
from tests.bench.figures import Figure, median_wall
from tests.system import harness
from tests.system.debian_guest import make_guest

HOPS = 7
BOOTS = 1000
RUNNING = "running nothing"
# The workload's own few milliseconds count as part of the hop.
MATRIX = """
workloads = ["nothing"]
rounds = {rounds}
{kernel}
[variants.plain]
[workload.nothing]
command = "true"
warmup = 0
repeat = 1
"""
POWER_OFF = b"""
#include <sys/reboot.h>
#include <unistd.h>
int main(void) { return getpid() == 1 ? reboot(RB_POWER_OFF) : 2; }
"""


def hops(folder):
    stock, small = _image(folder / "stock", harness.STOCK), _image(folder / "small", harness.SMALL)
    bare = "a bare boot of that kernel"
    for name, image in (("Debian's kernel", stock), ("`qemu` configuration", small)):
        lines = _listen(image, RUNNING, HOPS)
        hop = _interval(lines, RUNNING)
        yield Figure(f"a hop, {name}", hop, bare, _bare_boot(image), 2)
        for stage, seconds in _stages(image, lines).items():
            yield Figure(f"- {stage}", seconds, "the hop", hop)
    debian = make_guest(
        folder / "debian.img", "echo is up; reboot", kernel="linux-image-amd64", trimmed=False
    )
    reboot = _interval(_listen(debian, "is up", 3), "is up")
    yield Figure("a hop, `qemu` configuration", hop, "rebooting Debian", reboot, 8, less=True)


def late(folder):
    image = _image(folder, harness.SMALL, BOOTS)
    early = _hop(image)
    _repeat_a_boot(image, until=BOOTS - HOPS - 2)
    yield Figure(f"a hop at the end of {BOOTS:,} boots", _hop(image), "one at their start", early, 1.2)


def _image(folder, kernel, rounds=HOPS + 2):
    folder.mkdir(exist_ok=True)
    return harness.build(folder, MATRIX.format(kernel=kernel, rounds=rounds))


def _hop(image):
    return _interval(_listen(image, RUNNING, HOPS), RUNNING)


def _listen(disk, mark, count):
    """The console's lines, each with its time, over `count` intervals between marks."""
    lines = []
    with harness.boot(disk) as machine:
        while len(_times(lines, mark)) <= count:
            line = machine.wait_for("")
            lines.append((time.monotonic(), line))
    return lines


def _times(lines, mark):
    return [when for when, line in lines if mark in line]


def _interval(lines, mark):
    return statistics.median(later - earlier for earlier, later in itertools.pairwise(_times(lines, mark)))


def _stages(image, lines):
    """Where a hop's time goes. The stages within the new kernel are by its own clock."""
    running, leaving = _times(lines, RUNNING), _times(lines, "kmatrix: boot ")
    uptimes = [_uptime(line, RUNNING) for _, line in lines if RUNNING in line]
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
    return {stage: statistics.median(hop[stage] for hop in hops) for stage in hops[0]}


def _uptime(log, message):
    return float(re.search(rf"\[ *([\d.]+)\].*{message}", log)[1])


def _bare_boot(image):
    """From QEMU's start to its end, on the same virtual machine and with the cell's command line."""
    root, kernel, initrd = (image.with_name(name) for name in ("root", "bzImage", "initrd"))
    root.mkdir()
    process.run(["gcc", "-static", "-Os", "-s", "-xc", "-", "-o", root / "init"], feed=POWER_OFF)
    initrd.write_bytes(archive.pack(root))
    with open_image(image) as journal:
        boot = journal.plan.cells[0].boot
        kernel.write_bytes(os.pread(journal.descriptor, boot.kernel.size, boot.kernel.offset))
    return median_wall(
        HOPS, *Guest().machine(), "-kernel", kernel, "-initrd", initrd, "-append", boot.cmdline
    )


def _repeat_a_boot(image, until):
    """Fill the journal with copies of its first boot's records."""
    with open_image(image, write=True) as journal:
        history = read_history(journal)
        position, real = history.position, history.recorded_boots[0]
        if position.pending:
            journal.append(Ended("ok"))
            position = position.after(Ended("ok"))
        while position.finished < until:
            number, cell = position.next_boot()
            attempt = replace(real.attempt, round=number, cell=cell, progress=position.progress)
            for record in (attempt, real.arrived, *real.measured, real.ended):
                journal.append(record)
                position = position.after(record)
