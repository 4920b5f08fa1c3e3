"""Journals and tables with known contents, and a way to run `kmatrix report` on them."""

import contextlib
import io
import itertools
import json
import math
import random
from dataclasses import replace
from types import SimpleNamespace

from kmatrix.cli.main import main
from kmatrix.formats.blob import Blob
from kmatrix.formats.journal import frame
from kmatrix.formats.mitigations import Rule, State
from kmatrix.formats.plan import Analysis, BootFiles, Cell, KernelInfo, Plan
from kmatrix.formats.progress import Position
from kmatrix.formats.records import LAUNCHER, Arrived, Assigned, Attempt, Ended, Facts, Measured, Started
from kmatrix.formats.workloads import Metric, Result, Workload

HEADER = "host,round,kernel,variant,workload,metric,unit,better,value"
_sweeps = itertools.count()


def run(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main(["report", *map(str, arguments)])
    return SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue())


def report(*arguments):
    done = run(*arguments, "--format", "json")
    assert done.status == 0, done.err
    return json.loads(done.out)


def words(*arguments):
    """The text report with its line breaks undone."""
    return " ".join(run(*arguments).out.split())


def only(entries, **wanted):
    (entry,) = (entry for entry in entries if wanted.items() <= entry.items())
    return entry


def warned(found, *parts):
    return any(all(part in warning for part in parts) for warning in found["warnings"])


def table(path, rows):
    path.write_text("\n".join([HEADER, *(",".join(map(str, row)) for row in rows)]) + "\n")
    return path


def columns(path, **variants):
    """One host and one metric: each variant's value in each round, None where that boot is missing."""
    rows = [
        ("h", number, "k", variant, "w", "m", "ns", "lower", value)
        for variant, values in variants.items()
        for number, value in enumerate(values)
        if value is not None
    ]
    return table(path, rows)


def cell(variant, kernel="6.1", **choices):
    info = KernelInfo(
        f"{kernel}.0", image_sha256=kernel, config_sha256=kernel, origin={"commit": "c0ffee" * 6}
    )
    parameters = tuple(f"{name}={'on' if choice else 'off'}" for name, choice in choices.items())
    return Cell(kernel, variant, info, BootFiles(Blob(0, 0), (), " ".join(parameters)), parameters, choices)


ON_AND_OFF = (cell("off", pti=False), cell("on", pti=True))


def pti_costs_a_fifth(cell):
    return {"getppid": 120 if cell.choices.get("pti") else 100, "loop": 50}


def sweep(
    path,
    cells=ON_AND_OFF,
    costs=pti_costs_a_fifth,
    *,
    rounds=8,
    noise=0.002,
    host="",
    change=lambda boot: None,
    boots=None,
    planned=lambda plan: plan,
    seed=1,
    **analysis,
):
    """Writes a journal. `change` may alter each boot and `planned` the plan; `boots` ends it early."""
    rng, name = random.Random(seed), f"sweep{next(_sweeps)}"
    plan = Plan(name, seed, rounds, tuple(cells), (Workload("syscall", 60),), analysis=Analysis(**analysis))
    plan = replace(plan, rootfs={"maker": "Buildroot 2025.02"}, matrix=f"rounds = {rounds}\n", kmatrix="0.1")
    plan = planned(replace(plan, rules=(Rule("pti", "meltdown"),)))
    records = [plan, Assigned(host)] if host else [plan]
    position = Position.start(plan).after(records[-1])
    while (step := position.next_boot()) and position.progress.attempts != boots:
        chosen = cells[step[1]]
        metrics = tuple(
            Metric(metric, "ns", "lower", tuple(cost * math.exp(rng.gauss(0, noise)) for _ in range(3)))
            for metric, cost in costs(chosen).items()
        )
        boot = SimpleNamespace(
            round=step[0],
            cell=chosen,
            first_try=position.progress.retries == 0,
            facts=Facts(chosen.info.release, cmdline=chosen.boot.cmdline, cpu_model="Haswell", cpus_online=2),
            states={
                n: State("on" if choice else "off", vulnerable=not choice)
                for n, choice in chosen.choices.items()
            },
            result=Result("syscall", metrics),
            sensors={},
            log="",
            later_log="",
            ended=Ended("ok"),
        )
        change(boot)
        token = f"{name}-{position.progress.attempts}"
        attempt = Attempt(*step, token, LAUNCHER, "kexec_file_load", position.progress, Started("machine"))
        records += [
            attempt,
            Arrived(boot.facts, boot.states, log=boot.log),
            Measured(boot.result, boot.sensors, log=boot.later_log),
            boot.ended,
        ]
        position = position.after(attempt).after(boot.ended)
    path.write_bytes(b"".join(map(frame, records)))
    return path


def with_workload(**changes):
    return lambda plan: replace(plan, workloads=(replace(plan.workloads[0], **changes),))


def yielding(values, unit="ns", better="lower", name="m"):
    """A `change` that gives each boot one metric, with the samples that `values` makes of the boot."""

    def change(boot):
        boot.result = replace(boot.result, metrics=(Metric(name, unit, better, tuple(values(boot))),))

    return change


def factorial(path, **more):
    """PTI costs 12% on the old kernel and 5% on the new, retpolines 3%, and the two together 2% more."""
    places = {f"p{p:d}r{r:d}": {"pti": p, "retpoline": r} for p in (False, True) for r in (False, True)}

    def costs(cell):
        pti, retpoline = cell.choices.values()
        factor = (
            {"6.1": 1.12, "6.12": 1.05}[cell.kernel] ** pti * 1.03**retpoline * 1.02 ** (pti and retpoline)
        )
        return {"getppid": 100 * factor, "fork": 5e4 * factor}

    cells = [cell(name, kernel, **place) for kernel in ("6.1", "6.12") for name, place in places.items()]
    return sweep(path, cells, costs, axes=places, **more)
