"""What a benchmark gives, and the cost of one command."""

import os
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    """`ours` against `theirs`. The ratio is to be at most `target`, or its inverse at least, if `less`."""

    what: str
    ours: float
    against: str
    theirs: float
    target: float | None = None
    less: bool = False
    unit: str = "s"

    def row(self):
        ratio = self.theirs / self.ours if self.less else self.ours / self.theirs
        verdict = ""
        if self.target:
            met = ratio >= self.target if self.less else ratio <= self.target
            verdict = f"{'at least' if self.less else 'at most'} {self.target:g}×: "  # noqa: RUF001
            verdict += "met" if met else "missed"
        cells = (
            *(self.what, f"{_rounded(self.ours)} {self.unit}"),
            *(self.against, f"{_rounded(self.theirs)} {self.unit}"),
            *(f"{_rounded(ratio)}×{' less' if self.less else ''}", verdict),  # noqa: RUF001
        )
        return f"| {' | '.join(cells)} |"


HEADING = "| What | | Against | | Ratio | Target |\n|---|--:|---|--:|--:|---|"


def _rounded(number):
    return f"{number:.0f}" if number >= 100 else f"{number:#.3g}"


@dataclass(frozen=True)
class Cost:
    """In seconds and megabytes. `cpu` includes the children's."""

    wall: float
    cpu: float
    memory: float
    output: str


def cost(*command, **options):
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        began = time.monotonic()
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options)
        _, status, usage = os.wait4(child.pid, 0)
        wall = time.monotonic() - began
        log.seek(0)
        output = log.read()
    assert status == 0, output[-4000:]
    return Cost(wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output)


def median_cpu(times, *command):
    return statistics.median(cost(*command).cpu for _ in range(times))
