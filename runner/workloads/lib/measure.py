"""What the workloads in Python share: their parameters, and timing with a warm-up and a check."""

import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def number(parameter: str) -> int:
    return int(os.environ[parameter])


def wanted(metric: str) -> bool:
    return metric in os.environ["KMATRIX_METRICS"].split()


def require(condition: object, what: str) -> None:
    if not condition:
        raise SystemExit(f"wrong output: expected {what}")


def measure(metric: str, action: Callable[[], T], check: Callable[[T], object], work: float = 0) -> None:
    """Print samples of `action`: its seconds or, with `work`, the work done in a second.

    `check` sees the output of the last run. It calls `require`, and returns what goes into the digest.
    """
    if not wanted(metric):
        return
    output = action()
    seconds = []
    for _ in range(number("samples")):
        del output  # freeing it is no part of the next sample
        start = time.perf_counter()
        output = action()
        seconds.append(time.perf_counter() - start)
    for each in seconds:
        print("@metric", metric, work / each if work else each)
    print("@digest", metric, check(output), flush=True)
