"""Two services around the host's absence: the last to stop before the jump, and an early one on its return.

They run from a copy of this package, because the installed one may be in a folder that the boot empties,
or be found only through the user's environment. So all that this imports has to do with the standard
library alone.
"""

import contextlib
import io
import os
import signal
import sys
import zipfile
from dataclasses import dataclass
from importlib.util import cache_from_source
from pathlib import Path

from kmatrix.formats.blob import Blob
from kmatrix.formats.encoding import codec
from kmatrix.formats.journal import Journal
from kmatrix.formats.records import Stopped
from kmatrix.host.console import say
from kmatrix.host.errors import Failure
from kmatrix.host.files import PACKAGE
from kmatrix.linux import sysfs, tuning
from kmatrix.results.ending import last_ending
from kmatrix.results.opening import open_image
from kmatrix.targets.launch import host_checks, units
from kmatrix.targets.launch.storage import copies, stack
from kmatrix.targets.launch.system import HostSystem
from kmatrix.targets.launch.units import on_host

LAST_CHECK, RETURN = "kmatrix-jump.service", "kmatrix-return.service"
MOVED = "the image or its place on the disks changed during the shutdown, so there was no jump"
_FOLDER = "/var/lib/kmatrix"
PROGRAM, _DEPARTURE = f"{_FOLDER}/guards.zip", f"{_FOLDER}/departure.json"
_WANTED_BY = "basic.target"
_SHUTDOWN_LIMIT = "/run/systemd/system/kexec.target.d/kmatrix.conf"


@dataclass(frozen=True)
class Departure:
    """Only the copy of kmatrix that is stored with it reads it.

    `place` is the fingerprint of an image that could move. `stop_timer` is whether an IPMI timer that
    is found running afterwards is ours. `smt_off` is whether SMT was off, which a reboot may undo.
    """

    image: str
    token: str
    place: str
    stop_timer: bool
    smt_off: bool


def check_possible(system: HostSystem) -> None:
    host_checks.check_service(system, [_python(), "-V"], "launch", "Use a Python with a plain path.")
    for folder in (on_host(units.FOLDER), on_host(_FOLDER)):
        if not os.access(next(path for path in (folder, *folder.parents) if path.exists()), os.W_OK):
            hint = "Mount it read-write."
            raise Failure(f"{folder} is read-only, and launch keeps a service there until the return", hint)


def install(departure: Departure) -> None:
    units.write(on_host(PROGRAM), program(__name__))
    units.write(on_host(_DEPARTURE), codec.encode(departure))
    units.write(on_host(_SHUTDOWN_LIMIT), units.SHUTDOWN_LIMIT.encode())
    text = f"""\
# `kmatrix launch` wrote this. It removes itself when the host is back.
[Unit]
Description=Tidy up after a kmatrix sweep
DefaultDependencies=no
After=sysinit.target
Before={_WANTED_BY}

[Service]
Type=oneshot
TimeoutStartSec=180
ExecStart={units.program(_python())} -IS {PROGRAM} back
"""
    units.enable(RETURN, _WANTED_BY, text)


def start_last_check(system: HostSystem, image: str) -> None:
    """Units stop in the reverse of their order: this one after every service, and before its mounts."""
    properties = [
        "Description=Check that the kmatrix image has not moved",
        "DefaultDependencies=no",
        "Conflicts=shutdown.target",
        "Before=shutdown.target sysinit.target local-fs.target",
        f"RequiresMountsFor={' '.join(map(units.quoted, (image, _python(), PROGRAM)))}",
        "Type=oneshot",
        "RemainAfterExit=yes",
        "TimeoutStopSec=300",
        f"ExecStop={units.quoted(_python())} -IS {PROGRAM} check",
    ]
    # Starting it proves that it can run, which is too late to learn when it stops.
    system.start_service(LAST_CHECK, properties, [_python(), "-IS", PROGRAM, "hold"])


def _departure() -> Departure:
    return codec.decode(Departure, on_host(_DEPARTURE).read_bytes())


def remove() -> None:
    units.remove([*units.paths(RETURN, _WANTED_BY), *map(on_host, (_DEPARTURE, PROGRAM, _SHUTDOWN_LIMIT))])


def _python() -> str:
    """The one behind a virtual environment."""
    return os.path.realpath(sys.executable)


def program(module: str) -> bytes:
    """A copy of this package that Python can run, and that calls the `main` of `module`."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as file:
        file.writestr("__main__.py", f"from {module} import main\nmain()\n")
        for source in sorted(PACKAGE.rglob("*.py")):
            name = "kmatrix" / source.relative_to(PACKAGE)
            file.write(source, name)
            # The boot waits for this program. Python passes over a compiled file that is stale.
            if os.path.exists(compiled := cache_from_source(str(source))):
                file.write(compiled, name.with_suffix(".pyc"))
    return archive.getvalue()


def check(system: HostSystem) -> None:
    """Blocks that a file or a volume has given up still hold its bytes, so the launcher cannot tell.

    Without a loaded kernel, systemd reboots.
    """
    try:
        departure = _departure()
        with open(departure.image, "rb") as file:
            shares = copies.locate(Journal(file.fileno()), stack.of_image(file.fileno()))
            place = copies.fingerprint(file.fileno(), shares)
        if place != departure.place:
            raise Failure("it is another file, or lies in other blocks")
    except BaseException as error:
        system.unload()
        _record_refusal(reason := f"{MOVED}: {error}")
        raise Failure(reason) from None


def hold(system: HostSystem) -> None:
    """Check, and leave a process behind that keeps the image open until the service has stopped.

    LVM's blk-availability.service unmounts and deactivates all that it can when the shutdown begins, which
    would leave the last check nothing to look at.
    """
    check(system)
    with open(_departure().image, "rb"):
        if not os.fork():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.pause()


def _record_refusal(reason: str) -> None:
    departure = _departure()
    with contextlib.suppress(Failure, OSError), open_image(Path(departure.image), write=True) as journal:
        if (ending := last_ending(journal)) and ending.token == departure.token:
            journal.append(Stopped(reason))


def back(system: HostSystem) -> None:
    departure = _departure()
    try:
        if departure.smt_off:
            tuning.put_to_sleep({tuning.SMT: "off"})
        if departure.stop_timer:
            _stop_timer(system)
        _reconcile(Path(departure.image))
    finally:
        remove()


def _stop_timer(system: HostSystem) -> None:
    """A management controller may count on through a reset."""
    system.reach_bmc()
    # The host's own driver stops it when it loads, so one that runs even so is the host's.
    if not sysfs.exists("/sys/module/ipmi_watchdog/initstate"):
        system.set_bmc(0)


def _reconcile(image: Path) -> None:
    """The journal alone, since the boot waits for this. The next launch does the rest, or all of it."""
    try:
        with open_image(image, write=True) as journal:
            shares = copies.locate(journal, stack.of_image(journal.descriptor))
            if count := copies.reconcile(journal, shares, [Blob(journal.start, journal.size)]):
                say(f"Mended {count} blocks of the journal in which the members of an array differed")
    except Failure as failure:
        say(f"Leaving {image} as it is: {failure}")


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not (duty := {"hold": hold, "check": check, "back": back}.get(sys.argv[-1])):
        say("Say hold, check or back.")
        sys.exit(2)
    try:
        duty(HostSystem())
    except (Failure, OSError) as failure:
        say(str(failure))
        sys.exit(1)
