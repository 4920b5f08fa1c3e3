"""What to do when a launch cannot start, or did not arrive."""

import itertools
import shlex

from kmatrix.formats.records import Attempt, Launched, Started
from kmatrix.results.history import History
from kmatrix.targets.launch import units
from kmatrix.targets.launch.storage import places
from kmatrix.targets.launch.storage.places import Place
from kmatrix.targets.launch.system import HostSystem

SYSTEM = "kmatrix system matrix.toml -o results"
_MOST_PLACES = 4
_NO_PLACE = (
    "This machine has no other file system, volume group or partition that would do, and no USB stick to "
    "boot the image from is plugged in."
)
_BY_HAND = (
    "If no jump works on this machine, it cannot be swept: boot it with each variant's parameters, "
    "which `kmatrix plan` shows, and run `kmatrix try` in each."
)


def commands(place: Place, image: str) -> list[str]:
    """Those that bring an image to the place, as root."""
    copy = ["cp"] if place.is_file else ["kmatrix", "write"]
    return [*filter(None, [place.preparation]), shlex.join([*copy, image, place.path])]


def rehearsal(place: Place, *, attended: bool) -> str:
    return shlex.join(["kmatrix", "launch", place.path, "--rehearse"]) + " --attended" * attended


def other_ways(system: HostSystem, image: str, size: int, *, attended: bool) -> str:
    """For an image that lies where it cannot be launched."""
    ways = [
        (place.description, [*commands(place, image), rehearsal(place, attended=attended)])
        for place in itertools.islice(places.for_launch(system, size), _MOST_PLACES)
    ]
    ways += [(f"{s.description}, to erase and boot from", commands(s, image)) for s in places.sticks(size)]
    start = "These ways are open on this machine, as root." if ways else _NO_PLACE
    ways.append(("The installed system can be swept on any file system, with its own kernels", [SYSTEM]))
    return start + "".join(f"\n- {what}:\n    {' && '.join(steps)}" for what, steps in ways)


def after_lost_jump(history: History) -> str:
    """Empty unless the last launch leaves it in doubt whether kexec works on this machine."""
    if not history.launched or history.complete:
        return ""
    if isinstance(history.last_step, Launched):
        return (
            "Rehearse again while you watch the console, where a launcher that cannot reach the image says "
            f"why. A shutdown in which a service did not stop ends after {units.SHUTDOWN_MINUTES} minutes "
            "in a plain reboot. If the console goes silent, kexec from this host's kernel does not work. "
            "Then name another `launcher` in the matrix, or let the firmware boot the image, from a stick or "
            f"the provider's virtual media. {_BY_HAND}"
        )
    arrived = any(recorded.arrived for recorded in history.recorded_boots)
    if isinstance(history.last_step, Started | Attempt) and not arrived:
        return (
            "The launcher ran, but no kernel that it started has been heard of. Rehearse again, which takes "
            f"kexec's other system call where that is allowed. Then try other kernels. {_BY_HAND}"
        )
    return ""
