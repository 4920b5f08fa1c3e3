"""Which boots ran on a clock that counts instructions.

Such a guest's CPU says so in its name. Every agent, also that of an older image, records that name with
each boot, so the mark cannot be parted from the figures, whatever becomes of the sweep afterwards.
"""

from typing import Literal

from kmatrix.formats.records import Facts

Clock = Literal["time", "instructions"]

# Journals hold these words, so they must not change.
_MARK = " counting instructions"
# CPUID has room for this many characters and a zero.
_LONGEST_NAME = 47


def cpu_name(model: str) -> str:
    return model[: _LONGEST_NAME - len(_MARK)] + _MARK


def clock_of(facts: Facts) -> Clock:
    return "instructions" if facts.cpu_model.endswith(_MARK) else "time"
