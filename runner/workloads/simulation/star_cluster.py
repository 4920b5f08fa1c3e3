"""The same N-body simulation in REBOUND on each physical core, in batches that wait for their slowest."""

import hashlib
import multiprocessing
import os
import random
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.synchronize import Barrier

import rebound
from measure import number, require

CORES = [int(cpu) for cpu in os.environ["KMATRIX_CORES"].split()]
# Forked workers inherit it, and so start together.
START: Barrier = multiprocessing.Barrier(len(CORES))


def instance(cpu: int) -> tuple[list[float], str]:
    """The seconds of each epoch, and a digest of where the stars ended."""
    os.sched_setaffinity(0, {cpu})
    stars, steps, seeded = number("stars"), number("steps"), random.Random(number("seed"))
    cluster = rebound.Simulation()
    cluster.integrator, cluster.dt, cluster.softening = "leapfrog", 0.001, 0.05
    for _ in range(stars):
        place = {axis: seeded.uniform(-1, 1) for axis in ("x", "y", "z")}
        speed = {axis: seeded.uniform(-0.5, 0.5) for axis in ("vx", "vy", "vz")}
        cluster.add(m=1 / stars, **place, **speed)
    spin = list(cluster.angular_momentum())
    START.wait()
    seconds = []
    for _ in range(number("epochs")):
        start = time.perf_counter()
        cluster.steps(steps)
        seconds.append(time.perf_counter() - start)
    drift = max(abs(a - b) for a, b in zip(spin, cluster.angular_momentum(), strict=True))
    require(drift < 1e-9, f"angular momentum to be conserved, not to drift by {drift}")
    return seconds, hashlib.sha256(repr([star.xyz for star in cluster.particles]).encode()).hexdigest()


def main() -> None:
    runs: list[tuple[list[float], str]] = []
    with ProcessPoolExecutor(len(CORES), multiprocessing.get_context("fork")) as pool:
        for _ in range(number("batches")):
            runs += pool.map(instance, CORES)
    require(len({digest for _, digest in runs}) == 1, "every instance to end in the same state")
    print("@digest", runs[0][1])
    print(f"@note instances {len(CORES)} at a time")
    # The head runs on turbo, and the tail beside cores that have finished.
    trim = number("epochs") * number("trim_percent") // 100
    for seconds, _ in runs:
        print("@metric rate", 1 / statistics.fmean(seconds[trim : len(seconds) - trim]))
    for epoch in zip(*(seconds for seconds, _ in runs), strict=True):
        print("@series rate", 1 / statistics.fmean(epoch))


if __name__ == "__main__":
    require(0 <= number("trim_percent") < 50, "trim_percent to be below 50")
    main()
