"""Where the agent starts, in the launcher and in every cell."""

import os
import sys
from typing import NoReturn

from kmatrix.agent.machine import Stop
from kmatrix.agent.machines.disks import Wanted
from kmatrix.agent.machines.image import Linux
from kmatrix.formats import codec, words
from kmatrix.formats.journal import Journal
from kmatrix.formats.plan import STAMP, Stamp
from kmatrix.linux import sysfs


def main() -> NoReturn:
    parameters, text = sysfs.parameters(), sysfs.read(STAMP)
    stamp = codec.decode(Stamp, text.encode()) if text else None
    if not stamp or parameters.get("kmatrix.image") != stamp.id or os.getppid() != 1:
        print("The kmatrix agent replaces the running kernel. It runs only in its image.", file=sys.stderr)
        sys.exit(2)
    wanted = Wanted(
        stamp.id,
        token=parameters.get("kmatrix.token", ""),
        offset=int(parameters.get("kmatrix.at", 0)),
        signature=parameters.get("kmatrix.disk", "").partition("-")[0],
    )
    launcher = not wanted.token
    if "kmatrix.hosted" in parameters:
        from kmatrix.agent.machines.launched import LaunchedMachine

        machine: Linux = LaunchedMachine(stamp.settings, launcher=launcher)
    else:
        machine = Linux(stamp.settings, launcher=launcher)
    if launcher:
        machine.say(f"the launcher of image {stamp.id} is up")
    try:
        journal = Journal(machine.open_disk(wanted))
    except Stop as stop:
        if launcher:
            machine.say(f"{words.STOPPED}{stop}")
            machine.finish(saved=False)
        machine.say(f"resetting: {stop}")
        machine.reset()
    position = journal.replay() if launcher else journal.resume(wanted.offset)
    assert position
    machine.sweep(journal, position).run(launcher=launcher)
