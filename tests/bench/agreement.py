"""The suite against the simplest loop that measures the same thing. It needs a quiet machine."""

import json
import os
import statistics

from kmatrix.host import process
from tests.bench.figures import Figure
from tests.system import harness

BARE_LOOP = r"""
#include <stdio.h>
#include <time.h>
#include <unistd.h>
int main(void) {
    struct timespec a, b;
    clock_gettime(CLOCK_MONOTONIC, &a);
    for (int i = 0; i < 1000000; i++) getppid();
    clock_gettime(CLOCK_MONOTONIC, &b);
    printf("%f\n", (b.tv_sec - a.tv_sec) * 1e3 + (b.tv_nsec - a.tv_nsec) / 1e6);
}
"""


def getppid(folder):
    process.run(["gcc", "-O2", "-o", folder / "bare", "-x", "c", "-"], feed=BARE_LOOP.encode())
    ours, bare, core = [], [], str(max(os.sched_getaffinity(0)))
    for _ in range(11):
        bare.append(float(process.output(["taskset", "-c", core, folder / "bare"])))
        tried = json.loads(harness.kmatrix("try", "syscall", "--metrics", "getppid", "--json").stdout)
        ours.append(statistics.fmean(tried["metrics"][0]["values"]))
    what = "`syscall/getppid` in `try`"
    yield Figure(what, statistics.median(ours), "a bare C loop", statistics.median(bare), 1.1, unit="ns")
