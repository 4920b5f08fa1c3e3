"""The main job from a wheel, with no checkout around it."""

import os
import subprocess
import sys

from tests import wheel
from tests.system.harness import STOCK

MATRIX = f"""
rounds = 1
quick = true
workloads = ["syscall"]
{STOCK}
[variants.on]
pti = true
[workload.syscall]
metrics = ["getppid"]
"""
RUN = """
import os, sys, kmatrix.cli.main as cli
assert cli.__file__.startswith(os.environ["PYTHONPATH"]), cli.__file__
sys.exit(cli.main())
"""


def test_a_wheel_sweeps_from_any_folder(tmp_path):
    site, folder = wheel.install(tmp_path / "my site"), tmp_path / "Zoë's tests, 2"
    folder.mkdir()
    (folder / "première matrice.toml").write_text(MATRIX, encoding="utf-8-sig", newline="\r\n")

    def kmatrix(*arguments):
        environment = os.environ | {"PYTHONPATH": str(site)}
        command = [sys.executable, "-c", RUN, *arguments]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "(1 verified)" in " ".join(kmatrix("smoke", "première matrice.toml", "-o", "für später").split())
    assert "getppid" in kmatrix("report", "für später", "--format", "html")
