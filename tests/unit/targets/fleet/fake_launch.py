"""Takes the place of `targets/launch/start.py` on a stand-in host. It boots nothing, and makes up results."""

import os
import random
from pathlib import Path
from types import SimpleNamespace

from kmatrix.formats.records import (
    LAUNCHER,
    Arrived,
    Attempt,
    Ended,
    Facts,
    Launched,
    Measured,
    Started,
    Stopped,
)
from kmatrix.formats.workloads import Metric, Result
from kmatrix.host.errors import Failure
from kmatrix.results import amend
from kmatrix.results.opening import open_image

MACHINE = Path("/machine")


def launch(system, image, limits, *, host, confirmed, dry_run):
    if (MACHINE / "refusal").exists():
        raise Failure((MACHINE / "refusal").read_text(), "Mend it.")
    with open_image(image) as journal:
        amend.check_assignment(journal, host)
    with (MACHINE / "deeds").open("a") as deeds:
        print("check" if dry_run else "rehearse" if limits.rehearsal else "start", file=deeds)
    if not dry_run:
        boot(image, host, 1 if limits.rehearsal else None)
        (MACHINE / "away").touch()
    return SimpleNamespace(storage=SimpleNamespace(describe=lambda: "made up"), watchdogs=["iTCO_wdt"])


def boot(image, host, count, error=""):
    """So many boots, or all that are left. Each has this `error` in its workload."""
    with open_image(image, write=True) as journal:
        amend.assign(journal, host)
        position, rng = journal.replay(), random.Random(host)
        records, until = [Launched(os.urandom(8).hex(), 1.0)], position.finished + (count or position.total)
        while (step := position.next_boot()) and position.finished < until:
            cell, token = journal.plan.cells[step[1]], os.urandom(8).hex()
            attempt = Attempt(*step, token, LAUNCHER, "kexec_file_load", position.progress, Started(host))
            metric = Metric("wall", "s", "lower", (rng.gauss(10 + step[1], 0.01),))
            result = Result(journal.plan.workloads[0].name, (metric,), error)
            records += [attempt, Arrived(Facts(cell.info.release), {}), Measured(result), Ended("ok")]
            position = position.after(attempt).after(records[-1])
        for record in [*records, Stopped("the rehearsal is over")] if step else records:
            journal.append(record)
