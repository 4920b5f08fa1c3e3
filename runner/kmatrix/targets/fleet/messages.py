"""What the controller and a host tell each other, as JSON on a command line and in one line of output."""

from dataclasses import dataclass
from typing import Literal

from kmatrix.agent.machines.installed.state import SystemOptions
from kmatrix.formats.encoding import codec

_PREFIX = "kmatrix-fleet "


@dataclass(frozen=True)
class HostOptions:
    """Those of `launch` and `system`. Times are in seconds, and a `deadline` counts from the host's start."""

    deadline: int = 0
    resumes: int = SystemOptions.resumes
    pause: int = 0
    attended: bool = False
    without_watchdog: bool = False
    settle: int = SystemOptions.settle
    busy: float = SystemOptions.busy


@dataclass(frozen=True)
class FleetOrder:
    """`fleet` is the ID of the results folder. A host takes orders only from the one that installed it."""

    fleet: str
    options: HostOptions


@dataclass(frozen=True)
class Contents:
    """Of a parcel. `hosts` is the Latin square, and `pythons` are the versions that it has libraries for."""

    id: str
    hosts: tuple[str, ...]
    pythons: tuple[str, ...] = ()


@dataclass(frozen=True)
class Answer:
    """An empty `state` is a failure, and `error` says why. `reached` is whether Ansible could log in. A
    `refusal` came from the host itself, which is then known to be as it was.

    A bare host holds nothing of ours. A rehearsed one is back, and fit to go on. When a sweep is over,
    its results wait to be fetched. `boot` is the ID of the running kernel, and so of the machine. `fleet`,
    `name` and `parcel` tell who installed what, and under which name. `proven` is whether some boot gave
    results that count. In a cell of `system`, a boot usually ends when `uptime` reaches `usual_uptime`.
    """

    state: Literal["", "bare", "ready", "running", "rehearsed", "over"] = ""
    error: str = ""
    reached: bool = True
    refusal: bool = False
    boot: str = ""
    python: str = ""
    fleet: str = ""
    name: str = ""
    parcel: str = ""
    done: int = 0
    total: int = 0
    proven: bool = False
    uptime: float = 0.0
    usual_uptime: float = 0.0
    detail: str = ""
    warnings: tuple[str, ...] = ()


def as_line(answer: Answer) -> str:
    return _PREFIX + codec.encode(answer).decode()


def in_output(output: str) -> Answer | None:
    """A login script may print other lines around it."""
    _, found, rest = f"\n{output}".rpartition(f"\n{_PREFIX}")
    try:
        return codec.decode(Answer, rest.partition("\n")[0].encode(errors="replace")) if found else None
    except ValueError:
        return None
