"""A profile's samples as they are stored: folded stacks, a line each, as flame graph tools read them."""

from collections import Counter
from collections.abc import Mapping

from kmatrix.formats.encoding.packed import packed, unpacked

# The workload's part, and then each function from the outermost to the one that ran.
Stack = tuple[str, ...]

USER, IDLE, UNKNOWN = "[user]", "[idle]", "[unknown]"
# It stands for the callers of a function, where there was no room for them.
CALLERS = "[callers]"
CYCLES, CPU_CLOCK = "cycles", "cpu-clock"
# In a profile's `by`, where the workload itself said how much it did.
SAID = "@work"


def fold(samples: Mapping[Stack, int], size: int) -> str:
    """The rarest stacks lose their callers until it fits, so each function keeps all of its own samples.

    Raises ValueError if even that is too much.
    """
    for fewest in (0, *(2**power for power in range(1, 32))):
        kept: Counter[Stack] = Counter()
        for stack, count in samples.items():
            kept[stack if count >= fewest or len(stack) < 4 else (stack[0], CALLERS, stack[-1])] += count
        text = packed("".join(sorted(f"{';'.join(stack)} {n}\n" for stack, n in kept.items())).encode())
        if len(text) <= size:
            return text
    raise ValueError("it has too many parts and functions to be stored")


def unfold(text: str) -> dict[Stack, int]:
    """Raises ValueError unless `fold` made it."""
    lines = (line.rpartition(" ") for line in unpacked(text).decode().split("\n") if line)
    samples = {tuple(stack.split(";")): int(count) for stack, _, count in lines}
    if any(len(stack) < 2 or not 0 < count < 2**40 for stack, count in samples.items()):
        raise ValueError("these are no folded stacks")
    return samples
