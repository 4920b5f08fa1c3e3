"""What a boot is asked for, how each mitigation is seen at run time, and what was seen."""

from dataclasses import dataclass
from typing import Literal

# On, off, or a named mode in the kernel's own word.
Wish = bool | str


@dataclass(frozen=True)
class Rule:
    """The run-time half of a row of the mitigation table."""

    name: str


@dataclass(frozen=True)
class State:
    """One mitigation on one boot. `absent` means that the kernel does not know it."""

    status: Literal["on", "off", "not affected", "absent", "unknown"]
    mode: str = ""
    evidence: str = ""
