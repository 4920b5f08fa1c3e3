"""A workload from its keys to its result, with this machine's own programs."""

import multiprocessing
import tomllib
from concurrent.futures import ProcessPoolExecutor

from kmatrix.agent.workloads.steps import Surroundings, run_steps
from kmatrix.formats.encoding import codec
from kmatrix.formats.workloads import Workload
from kmatrix.plan.workloads import WorkloadTable, workload_specs


def run(folder, tool, command, file="", keys=""):
    table = WorkloadTable(**tomllib.loads(keys), command=command, results={"format": tool, "file": file})
    [spec] = workload_specs(["w"], {"w": table}, folder, False)
    workload = codec.decode(Workload, codec.encode(spec.workload))
    # In a process of its own, since every child of that counts as the workload's.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(run_steps, workload, Surroundings(str(folder), str(folder), "", int)).result()


def metrics(*arguments, **options):
    result = run(*arguments, **options)
    assert not result.error, f"{result.error}\n{result.output}"
    return {metric.metric: metric for metric in result.metrics}
