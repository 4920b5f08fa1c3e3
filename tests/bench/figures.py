"""What a benchmark gives, and the cost of one command."""

import statistics
import subprocess
import sys
import tempfile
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


# A child's peak memory starts at that of its parent, so a small process has to stand between.
_MEASURE = """
import os, sys, time
began = time.monotonic()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as file:
    print(time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, file=file)
sys.exit(status != 0)
"""


def cost(*command, **options):
    with tempfile.NamedTemporaryFile("r") as figures:
        measured = [sys.executable, "-IS", "-c", _MEASURE, figures.name, *command]
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(measured, **streams, errors="replace", check=False, **options)
        assert done.returncode == 0, done.stdout[-4000:]
        return Cost(*map(float, figures.read().split()), done.stdout)


def median_cpu(times, *command):
    return statistics.median(cost(*command).cpu for _ in range(times))
