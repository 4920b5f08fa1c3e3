"""What the two services of `guards` do. All that this imports has to do with the standard library alone."""

import contextlib
import signal
import sys
from pathlib import Path

from kmatrix.formats.blob import Blob
from kmatrix.formats.journal import Journal
from kmatrix.formats.records import Stopped
from kmatrix.host.console import say
from kmatrix.host.errors import Failure
from kmatrix.results.ending import last_ending
from kmatrix.results.opening import open_image
from kmatrix.targets.launch import copies, cpus, extents, guards, layout
from kmatrix.targets.launch.system import HostSystem

MOVED = "the image was moved, replaced or given shared blocks during the shutdown, so there was no jump"


def check(system: HostSystem) -> None:
    """Blocks that a file has given up still hold its bytes, so the launcher cannot tell.

    Without a loaded kernel, systemd reboots.
    """
    try:
        departure = guards.read(system.root)
        with open(departure.image, "rb") as file:
            journal = Journal(file.fileno())
            size = journal.start + journal.size
            place = copies.fingerprint(file.fileno(), extents.stretches(extents.read(file.fileno()), size))
        if place != departure.place:
            raise Failure("its inode or its extents differ")
    except BaseException as error:
        system.unload()
        _record_refusal(system)
        raise Failure(f"{MOVED}: {error}") from None


def _record_refusal(system: HostSystem) -> None:
    departure = guards.read(system.root)
    with contextlib.suppress(Failure, OSError), open_image(Path(departure.image), write=True) as journal:
        if (ending := last_ending(journal)) and ending.token == departure.token:
            journal.append(Stopped(MOVED))


def back(system: HostSystem) -> None:
    departure = guards.read(system.root)
    try:
        if departure.smt_off:
            cpus.restore({cpus.smt_switch(system.root): "off"})
        if departure.stop_timer:
            _stop_timer(system)
        _reconcile(system, Path(departure.image))
    finally:
        guards.remove(system.root)


def _stop_timer(system: HostSystem) -> None:
    """A management controller may count on through a reset."""
    system.reach_bmc()
    # The host's own driver stops it when it loads, so one that runs even so is the host's.
    if not (system.root / "sys/module/ipmi_watchdog/initstate").exists():
        system.set_bmc(0)


def _reconcile(system: HostSystem, image: Path) -> None:
    """The journal alone, since the boot waits for this. The next launch does the rest, or all of it."""
    try:
        with open_image(image, write=True) as journal:
            where = layout.of_image(system.root, journal.descriptor)
            area = Blob(journal.start, journal.size)
            if count := copies.reconcile(system.root, journal, where, copies.locate(journal, where), [area]):
                say(f"Mended {count} blocks of the journal in which the members of {where.name} differed")
    except Failure as failure:
        say(f"Leaving {image} as it is: {failure}")


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        {"check": check, "back": back}[sys.argv[1]](HostSystem())
    except (Failure, OSError) as failure:
        say(str(failure))
        sys.exit(1)
