"""The standing order to resume: a file that holds it, and a service that reads it when the host is back."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from kmatrix.host import files
from kmatrix.host.errors import Failure
from kmatrix.host.resources import PACKAGE
from kmatrix.targets.launch import tmpfiles, units
from kmatrix.targets.launch.limits import Limits
from kmatrix.targets.launch.system import HostSystem

SERVICE, MODULE = "kmatrix-resume.service", "kmatrix.targets.launch.resume"
_ORDER = "var/lib/kmatrix/resume.json"
_WANTED_BY = "multi-user.target"


@dataclass(frozen=True)
class Order:
    """It holds only as long as the launch with `token` is the last in the image's journal."""

    image: str
    token: str
    limits: Limits


def read(root: Path) -> Order | None:
    try:
        return decode((root / _ORDER).read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def encode(order: Order) -> bytes:
    limits = order.limits
    stored = {
        "deadline": limits.deadline,
        "resumes": limits.resumes,
        "pause": limits.pause,
        "rehearsal": limits.rehearsal,
        "without_watchdog": limits.without_watchdog,
    }
    whole = {"image": order.image, "token": order.token, "terms": stored}
    return json.dumps(whole, separators=(",", ":")).encode()


def decode(data: bytes) -> Order:
    """Raises ValueError unless it is a whole order."""
    match json.loads(data):
        case {
            "image": str(image),
            "token": str(token),
            "terms": {
                "deadline": None | int() | float() as deadline,
                "resumes": int(resumes),
                "pause": int(pause),
                "rehearsal": bool(rehearsal),
                "without_watchdog": bool(without_watchdog),
            },
        }:
            limits = Limits(
                deadline=deadline,
                resumes=resumes,
                pause=pause,
                rehearsal=rehearsal,
                without_watchdog=without_watchdog,
            )
            return Order(image, token, limits)
    raise ValueError("it is no order to resume")


def place(root: Path, order: Order) -> None:
    """Durable once it returns, so that no crash gives a resume back."""
    units.enable(root, SERVICE, _WANTED_BY, unit(sys.executable))
    units.write(root / _ORDER, encode(order))


def placed(root: Path) -> bool:
    return any(path.exists() for path in units.paths(root, SERVICE, _WANTED_BY))


def forget(root: Path) -> None:
    """The order alone. The service stays known, so that it can be stopped."""
    (root / _ORDER).unlink(missing_ok=True)
    files.flush((root / _ORDER).parent)


def remove(root: Path) -> bool:
    """Whether there was anything."""
    return units.remove([root / _ORDER, *units.paths(root, SERVICE, _WANTED_BY)])


def cancel(system: HostSystem) -> bool:
    """The service first: caught in a launch, it would place the order again."""
    stood = placed(system.root)
    if stood:
        system.stop_service(SERVICE)
    return remove(system.root) or stood


def check_possible(system: HostSystem) -> None:
    if not units.can_run(sys.executable) or not system.can_import(MODULE):
        hint = "Install kmatrix into a virtual environment with a plain path, as `make setup` does."
        raise Failure(f"a service could not start kmatrix with {sys.executable}, which --resume needs", hint)
    for path in (Path(sys.executable).parent, PACKAGE):
        if rule := tmpfiles.remover(system.root, path):
            hint = "Install kmatrix in a folder that lasts, such as /opt."
            raise Failure(f"--resume needs {path} after the reboot, and it is removed by {rule}", hint)


def unit(python: str) -> str:
    return f"""\
# `kmatrix launch --resume` wrote this. It goes when the sweep ends, or with `kmatrix launch --cancel`.
[Unit]
Description=Resume the kmatrix sweep
ConditionPathExists=/{_ORDER}

[Service]
ExecStart={units.program(python)} -I -m {MODULE}
"""


def lasting_name(root: Path, image: Path) -> Path:
    """Disks may be found in another order after a reset."""
    real = image.resolve()
    links = (link for kind in ("partuuid", "id") for link in sorted(root.glob(f"dev/disk/by-{kind}/*")))
    return next((link for link in links if link.resolve() == real), real)
