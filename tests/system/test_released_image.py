"""An image that the first release built, with that release's agent inside, in today's hands."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from kmatrix.formats.journal import BLOCK
from kmatrix.formats.records import Attempt
from kmatrix.results.opening import open_journal
from tests.system.harness import STOCK, kmatrix, report, sweep

pytestmark = pytest.mark.slow

RELEASE = "a756d8b"
MATRIX = f"""
rounds = 1
workloads = ["w"]
hosts = ["left"]
{STOCK}
[workload.w]
command = "echo @metric answer 42 ms lower"
"""


def build_with_the_release(folder, matrix=MATRIX):
    checkout = Path(__file__).parents[2]
    archive = subprocess.run(["git", "archive", RELEASE], cwd=checkout, capture_output=True)
    assert not archive.returncode, f"this test needs the commit {RELEASE}; try git fetch --unshallow"
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    (folder / "matrix.toml").write_text(matrix)
    program = "import sys; from kmatrix.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "build", "matrix.toml", "-o", "sweep.img"]
    subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(folder / "runner")}, check=True)
    return folder / "sweep.img"


def test_it_is_run_extended_requeued_collected_and_reported(tmp_path):
    image = build_with_the_release(tmp_path)
    kmatrix("extend", image, "--rounds", 1)
    assert [boot["status"] for boot in sweep(image, "--cpus=1")["boots"]] == ["ok", "ok"]

    with open_journal(image, write=True) as journal:
        assert not journal.plan.agent
        first = next(entry.offset for entry in journal.entries() if entry.kind is Attempt)
        os.pwrite(journal.descriptor, bytes(BLOCK), journal.start + first)
    assert "Queued 1 boot again" in kmatrix("requeue", image).stderr
    kmatrix("qemu", image, "--cpu=Haswell-v4", "--cpus=1")

    kmatrix("collect", image, "-o", tmp_path / "results")
    boots = report(tmp_path / "results")["boots"]
    assert sorted((b["host"], b["round"], b["status"]) for b in boots) == [
        ("left", 1, "ok"),
        ("left", 2, "ok"),
    ]
    assert kmatrix("report", tmp_path / "results", "--format=csv").stdout.count(",answer,ms,lower,42.0") == 2
