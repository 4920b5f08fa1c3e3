"""What the user asked of a launch."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """`deadline` is a time on the host's clock. `resumes` is how often the host may launch again by itself,
    each time after `pause` seconds in which that can be cancelled."""

    deadline: float | None = None
    resumes: int = 0
    pause: int = 300
    rehearsal: bool = False
    without_watchdog: bool = False
