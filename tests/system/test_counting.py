"""A guest whose clock counts instructions."""

import csv
import json
import statistics

import pytest

from tests.system.harness import SMALL, kmatrix, report
from tests.system.test_released_image import build_with_the_release

MATRIX = f"""
rounds = 1
quick = true
workloads = ["syscall", "shell"]
{SMALL}
[variants.default]
[workload.syscall]
metrics = ["getppid", "context_switch"]
[workload.shell]
command = "i=0; while [ $i -lt 2000 ]; do i=$((i + 1)); done"
warmup = 1
repeat = 2
"""


@pytest.mark.slow
def test_counts_repeat_from_one_run_of_qemu_to_the_next(tmp_path):
    (tmp_path / "matrix.toml").write_text(MATRIX)
    image = tmp_path / "sweep.img"
    kmatrix("smoke", tmp_path / "matrix.toml", "-o", tmp_path, "--count")
    kmatrix("extend", image, "--rounds=1")
    assert "Add --count" in kmatrix("qemu", image, status=2).stderr
    kmatrix("qemu", image, "--count")

    found = report(image)
    assert found["measure"] == "instructions" and [boot["status"] for boot in found["boots"]] == ["ok"] * 2
    rows = list(csv.DictReader(kmatrix("report", image, "--format=csv").stdout.splitlines()))
    assert {row["unit"] for row in rows} == {"instructions", "billion instructions"}
    for metric in ("getppid", "context_switch", "wall"):
        first, second = (
            statistics.fmean(float(r["value"]) for r in rows if (r["metric"], r["round"]) == (metric, number))
            for number in "12"
        )
        assert first == pytest.approx(second, rel=0.005)
    planned = kmatrix("plan", tmp_path / "matrix.toml", "--json", "--like", image).stdout
    assert json.loads(planned)["seconds"] is None


@pytest.mark.optin
def test_the_agent_of_the_first_release_records_that_it_counted(tmp_path):
    image = build_with_the_release(tmp_path)
    kmatrix("qemu", image, "--count")
    assert report(image)["measure"] == "instructions"
    assert ",answer,million instructions,lower,42.0" in kmatrix("report", image, "--format=csv").stdout
