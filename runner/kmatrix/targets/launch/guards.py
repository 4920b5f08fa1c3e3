"""Two services around the host's absence: the last to stop before the jump, and an early one on its return.

They run from a copy of this package, because the installed one may be in a folder that the boot empties,
or be found only through the user's environment. `guard_duties` is what they do.
"""

import io
import os
import sys
import zipfile
from dataclasses import dataclass
from importlib.util import cache_from_source
from pathlib import Path

from kmatrix.formats import codec
from kmatrix.host.errors import Failure
from kmatrix.host.resources import PACKAGE
from kmatrix.targets.launch import units
from kmatrix.targets.launch.system import HostSystem

LAST_CHECK, RETURN = "kmatrix-jump.service", "kmatrix-return.service"
_FOLDER = "var/lib/kmatrix"
PROGRAM, _DEPARTURE = f"{_FOLDER}/guards.zip", f"{_FOLDER}/departure.json"
_WANTED_BY = "basic.target"
_MAIN = "from kmatrix.targets.launch.guard_duties import main\nmain()\n"


@dataclass(frozen=True)
class Departure:
    """Only the copy of kmatrix that is stored with it reads it.

    `place` is the fingerprint of an image that is a file. `stop_timer` is whether an IPMI timer that is
    found running afterwards is ours. `smt_off` is whether SMT was off, which a reboot may undo.
    """

    image: str
    token: str
    place: str
    stop_timer: bool
    smt_off: bool


def check_possible(root: Path) -> None:
    if not units.can_run(_python()):
        raise Failure(f"a service could not start {_python()}", "Use a Python with a plain path.")
    for folder in (root / units.FOLDER, root / _FOLDER):
        if not os.access(next(path for path in (folder, *folder.parents) if path.exists()), os.W_OK):
            hint = "Mount it read-write."
            raise Failure(f"{folder} is read-only, and launch keeps a service there until the return", hint)


def install(root: Path, departure: Departure) -> None:
    units.write(root / PROGRAM, _program())
    units.write(root / _DEPARTURE, codec.encode(departure))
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
ExecStart={units.program(_python())} -IS /{PROGRAM} back
"""
    units.enable(root, RETURN, _WANTED_BY, text)


def start_last_check(system: HostSystem, image: str) -> None:
    """Units stop in the reverse of their order: this one after every service, and before its mounts."""
    properties = [
        "Description=Check that the kmatrix image has not moved",
        "DefaultDependencies=no",
        "Conflicts=shutdown.target",
        "Before=shutdown.target sysinit.target local-fs.target",
        f"RequiresMountsFor={' '.join(map(units.quoted, (image, _python(), f'/{PROGRAM}')))}",
        "Type=oneshot",
        "RemainAfterExit=yes",
        "TimeoutStopSec=300",
        f"ExecStop={units.quoted(_python())} -IS /{PROGRAM} check",
    ]
    # Starting it proves that it can run, which is too late to learn when it stops.
    system.start_service(LAST_CHECK, properties, [_python(), "-IS", f"/{PROGRAM}", "check"])


def read(root: Path) -> Departure:
    return codec.decode(Departure, (root / _DEPARTURE).read_bytes())


def remove(root: Path) -> None:
    units.remove([*units.paths(root, RETURN, _WANTED_BY), root / _DEPARTURE, root / PROGRAM])


def _python() -> str:
    """The one behind a virtual environment."""
    return os.path.realpath(sys.executable)


def _program() -> bytes:
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", strict_timestamps=False) as file:
        file.writestr("__main__.py", _MAIN)
        for source in sorted(PACKAGE.rglob("*.py")):
            name = "kmatrix" / source.relative_to(PACKAGE)
            file.write(source, name)
            # The boot waits for this program. Python passes over a compiled file that is stale.
            if os.path.exists(compiled := cache_from_source(str(source))):
                file.write(compiled, name.with_suffix(".pyc"))
    return archive.getvalue()
