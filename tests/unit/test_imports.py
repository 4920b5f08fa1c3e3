"""Imports run one way, along the stages."""

import sys

from kmatrix.host.resources import PACKAGE
from kmatrix.initramfs.agent_files import imported_modules, standard_modules

STAGES = "formats agent host plan kernels packs initramfs image sweep launch report cli".split()  # noqa: SIM905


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
