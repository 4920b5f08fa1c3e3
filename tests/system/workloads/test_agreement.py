"""The suite against the simplest loop that measures the same thing. It needs a quiet machine."""

import json
import os
import statistics

import pytest

from kmatrix.host import process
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


@pytest.mark.optin
def test_getppid_agrees_with_a_bare_loop(tmp_path):
    process.run(["gcc", "-O2", "-o", tmp_path / "bare", "-x", "c", "-"], feed=BARE_LOOP.encode())
    ratios = []
    for _ in range(11):
        bare = float(process.output(["taskset", "-c", str(max(os.sched_getaffinity(0))), tmp_path / "bare"]))
        tried = json.loads(harness.kmatrix("try", "syscall", "--metrics", "getppid", "--json").stdout)
        ratios.append(statistics.fmean(tried["metrics"][0]["values"]) / bare)
    print(f"suite / bare loop: median {statistics.median(ratios):.3f} of", *(f"{r:.2f}" for r in ratios))
    assert statistics.median(ratios) == pytest.approx(1, abs=0.1)
