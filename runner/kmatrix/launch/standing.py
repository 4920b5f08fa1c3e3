"""The standing order to resume: a file that holds it, and a service that reads it when the host is back."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from kmatrix.formats import codec
from kmatrix.host import files
from kmatrix.host.errors import Failure
from kmatrix.launch.system import System
from kmatrix.launch.terms import Terms

SERVICE, MODULE = "kmatrix-resume.service", "kmatrix.launch.resume"
_ORDER = "var/lib/kmatrix/resume.json"
_UNIT = f"etc/systemd/system/{SERVICE}"
_LINK = f"etc/systemd/system/multi-user.target.wants/{SERVICE}"


@dataclass(frozen=True)
class Order:
    """It holds only as long as the launch with `token` is the last in the image's journal."""

    image: str
    token: str
    terms: Terms


def read(root: Path) -> Order | None:
    try:
        return codec.decode(Order, (root / _ORDER).read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def place(root: Path, order: Order) -> None:
    """Durable once it returns, so that no crash gives a resume back."""
    _write(root / _UNIT, unit(sys.executable).encode())
    (root / _LINK).parent.mkdir(exist_ok=True)
    if not (root / _LINK).is_symlink():
        (root / _LINK).symlink_to(f"../{SERVICE}")
    _write(root / _ORDER, codec.encode(order))


def placed(root: Path) -> bool:
    return (root / _UNIT).exists()


def forget(root: Path) -> None:
    """The order alone. The service stays known, so that it can be stopped."""
    (root / _ORDER).unlink(missing_ok=True)
    files.flush((root / _ORDER).parent)


def remove(root: Path) -> bool:
    """Whether there was anything."""
    paths = [root / name for name in (_ORDER, _LINK, _UNIT) if os.path.lexists(root / name)]
    for path in paths:
        path.unlink()
        files.flush(path.parent)
    return bool(paths)


def cancel(system: System) -> bool:
    """The service first: caught in a launch, it would place the order again."""
    stood = placed(system.root)
    if stood:
        system.stop_service(SERVICE)
    return remove(system.root) or stood


def check_possible(system: System) -> None:
    # systemd runs no program with such a character in its path, however it is quoted.
    if re.search(r"[\"'\\\x00-\x1f\x7f]", sys.executable) or not system.can_import(MODULE):
        hint = "Install kmatrix into a virtual environment with a plain path, as `make setup` does."
        raise Failure(f"a service could not start kmatrix with {sys.executable}, which --resume needs", hint)


def unit(python: str) -> str:
    path = python.replace("%", "%%")
    return f"""\
# `kmatrix launch --resume` wrote this. It goes when the sweep ends, or with `kmatrix launch --cancel`.
[Unit]
Description=Resume the kmatrix sweep
ConditionPathExists=/{_ORDER}

[Service]
ExecStart="{path}" -I -m {MODULE}
"""


def lasting_name(root: Path, image: Path) -> Path:
    """Disks may be found in another order after a reset."""
    real = image.resolve()
    links = (link for kind in ("partuuid", "id") for link in sorted(root.glob(f"dev/disk/by-{kind}/*")))
    return next((link for link in links if link.resolve() == real), real)


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    files.replace(path, [data], 0o644)
