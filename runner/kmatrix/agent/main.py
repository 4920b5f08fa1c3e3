"""Where the agent starts, in the launcher and in every cell. It puts the machine together from its parts."""

import contextlib
import os
import sys
from typing import TYPE_CHECKING, NoReturn

from kmatrix.agent.machine import JournalDisk, Machine
from kmatrix.agent.machines.image import BootedDisk, Wanted
from kmatrix.agent.machines.running import RunningKernel
from kmatrix.agent.machines.transitions import Kexec
from kmatrix.agent.next_step import SweepLimits
from kmatrix.agent.sweep import PASSING, Sweep
from kmatrix.formats.encoding import codec
from kmatrix.formats.journal import Journal
from kmatrix.formats.plan import STAMP, Stamp
from kmatrix.formats.text import words
from kmatrix.linux import entropy, libc, sysfs
from kmatrix.linux.errors import Stop

# What only a launched sweep needs is imported late, since every hop pays for each import.
if TYPE_CHECKING:
    from kmatrix.formats.launch import LaunchInfo

_MODULES = "/usr/lib/kmatrix/modules"


def main() -> NoReturn:
    parameters, text = sysfs.parameters(), sysfs.read(STAMP)
    stamp = codec.decode(Stamp, text.encode()) if text else None
    if not stamp or parameters.get("kmatrix.image") != stamp.id or os.getppid() != 1:
        print("The kmatrix agent replaces the running kernel. It runs only in its image.", file=sys.stderr)
        sys.exit(2)
    _mount_the_rest()
    wanted = Wanted(
        stamp.id,
        token=parameters.get("kmatrix.token", ""),
        offset=int(parameters.get("kmatrix.at", 0)),
        signature=parameters.get("kmatrix.disk", "").partition("-")[0],
    )
    launcher, launched = not wanted.token, "kmatrix.hosted" in parameters
    kernel = RunningKernel(stamp.settings, launcher=launcher, to_host=launched)
    entropy.unblock_getrandom()
    launch = _read_launch() if launched else None
    transitions = Kexec(kernel, launch)
    if launcher:
        kernel.say(f"the launcher of image {stamp.id} is up")
    try:
        disk, journal = _open_journal(kernel, wanted, launch)
    except Stop as stop:
        if launcher:
            kernel.say(f"{words.STOPPED}{stop}")
            transitions.finish(saved=False)
        kernel.say(f"resetting: {stop}")
        transitions.reset()
    position = journal.replay() if launcher else journal.resume(wanted.offset)
    assert position
    limits = (
        SweepLimits(launch.deadline, launch.rehearsal, not launch.without_watchdog)
        if launch
        else SweepLimits()
    )
    sweep = Sweep(Machine(kernel, disk, transitions, limits), journal, position)
    sweep.run(launcher=launcher, passing=wanted.offset if PASSING in parameters else None)


def _mount_the_rest() -> None:
    """What /init does not need itself. There, each of these would take the start of a program."""
    libc.mount("sys", "/sys", "sysfs")
    for folder in ("/tmp", "/lib/modules"):
        os.makedirs(folder, exist_ok=True)
    with contextlib.suppress(OSError):  # a kernel can be built without it
        libc.mount("tmp", "/tmp", "tmpfs", options="size=90%")
    if os.path.isdir(_MODULES):
        libc.mount(_MODULES, "/lib/modules", flags=libc.MS_BIND)


def _read_launch() -> "LaunchInfo":
    from kmatrix.formats.launch import LAUNCH_INFO, LaunchInfo

    return codec.decode(LaunchInfo, sysfs.read(LAUNCH_INFO).encode())


def _open_journal(
    kernel: RunningKernel, wanted: Wanted, launch: "LaunchInfo | None"
) -> tuple[JournalDisk, Journal]:
    kernel.load_first_drivers()
    if launch:
        from kmatrix.agent.machines.launched import HostDisks

        disk: JournalDisk = HostDisks(kernel, wanted, launch)
    else:
        disk = BootedDisk(kernel, wanted)
    try:
        descriptor = os.open(disk.path, os.O_RDWR)
    except OSError as error:
        raise Stop(f"cannot write to {disk.path}: {error.strerror}. Is it write-protected?") from None
    kernel.watchdog.allow(0)
    return disk, Journal(descriptor)
