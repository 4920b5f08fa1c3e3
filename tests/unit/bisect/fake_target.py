"""A machine for `--run`. It sweeps an image by reading what each kernel of the miniature tree says it costs.

Usage: fake_target.py IMAGE. Each boot adds its commit to the file $BOOTS. $LIMIT ends it after that many.
"""

import gzip
import math
import os
import random
import re
import sys

from kmatrix.formats.journal import Journal
from kmatrix.formats.records import LAUNCHER, Arrived, Attempt, Ended, Facts, Measured, Started
from kmatrix.formats.workloads import Metric, Result


def records(journal, position, number, index):
    plan, token = journal.plan, os.urandom(8).hex()
    cell = plan.cells[index]
    commit = cell.info.origin["commit"]
    with open(os.environ["BOOTS"], "a") as log:
        print(plan.id, number, commit, cell.variant, file=log)
    yield Attempt(number, index, token, LAUNCHER, "kexec_file_load", position.progress, Started("fake"))
    code = gzip.decompress(
        os.pread(journal.descriptor, cell.boot.kernel.size, cell.boot.kernel.offset)[0x400:]
    )
    if b"hangs at boot" in code:
        yield Ended("failed", "it never came up", token=token)
        return
    yield Arrived(Facts(cell.info.release, cpu_model="Fake"), {}, token=token)
    cost = math.prod(1 + int(percent) / 100 for percent in re.findall(rb"costs (-?\d+)%", code))
    # What no code explains.
    cost *= 1.3 if commit in os.environ.get("JINXED", "") else 1
    cost *= random.Random(f"{plan.seed} {number} {index}").gauss(1, 0.001)
    time = 0 if b"takes no time" in code else 40 * cost
    metrics = (Metric("time", "ms", "lower", (time,)), Metric("rate", "ops/s", "higher", (900 / cost,)))
    for workload in plan.workloads:
        wanted = tuple(each for each in metrics if each.metric in workload.metrics or not workload.closed)
        error = "it crashed" if b"breaks the workload" in code or os.environ.get("CRASH") else ""
        yield Measured(Result(workload.name, () if error else wanted, error), token=token)
    yield Ended("ok", token=token)


def sweep(image, limit):
    with open(image, "r+b") as file:
        journal = Journal(file.fileno())
        position = journal.replay()
        while (boot := position.next_boot()) and limit:
            limit -= 1
            for record in records(journal, position, *boot):
                journal.append(record)
                position = position.after(record)


def hang(image):
    """The next boot begins, and no more is heard of it."""
    with open(image, "r+b") as file:
        journal = Journal(file.fileno())
        position = journal.replay()
        journal.append(next(records(journal, position, *position.next_boot())))


if __name__ == "__main__":
    sweep(sys.argv[1], int(os.environ.get("LIMIT", -1)))
