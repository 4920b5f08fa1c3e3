"""Imports run one way, along the stages."""

import subprocess
import sys
from pathlib import Path

from kmatrix.host.files import PACKAGE
from kmatrix.initramfs.agent_files import imported_modules, standard_modules

STAGES = (
    *("formats", "mitigations", "stats", "linux", "agent", "host", "plan", "kernels", "packs", "initramfs"),
    *("results", "image", "targets", "report", "bisect", "cli"),
)


def test_no_stage_imports_a_later_one():
    backwards = [
        (str(source.relative_to(PACKAGE)), name)
        for rank, stage in enumerate(STAGES)
        for source in (PACKAGE / stage).rglob("*.py")
        for name in imported_modules(source)
        if name.startswith("kmatrix.") and STAGES.index(name.split(".")[1]) > rank
    ]
    assert backwards == []


def test_the_agent_needs_only_the_standard_library():
    assert {name.partition(".")[0] for name in standard_modules()} <= sys.stdlib_module_names


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", Path(sys.executable).with_name("kmatrix"), "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "argparse" in imported
    assert not imported & {"numpy", "scipy", "matplotlib", "jinja2", "pydantic"}
