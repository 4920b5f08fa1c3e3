"""What `plan` foresees is what the loop does, and what the report then counts."""

from dataclasses import replace

import pytest

from kmatrix.plan.write.resets import describe, foreseen
from kmatrix.report.sections.resets import resets
from tests.unit.fake_machine import FakeMachine, make_cell, make_plan
from tests.unit.plan.matrices import STOCK, load


@pytest.mark.parametrize(
    ("keys", "in_a", "in_b", "said"),
    [
        ("", {}, {}, "none"),
        ('[machine]\nreset = "always"', {}, {}, '11 through the firmware, for reset = "always"'),
        ('cmdline = "nosmt=force"', {}, {"cpus_online": 2, "smt_control": "forceoff"}, "after nosmt=force"),
        ('cmdline = "nr_cpus=2"', {}, {"cpus_online": 2}, "after nr_cpus=2"),
        ('cmdline = "intel_pstate=no_hwp"', {"msrs": {"0x770": 1}}, {}, "hardware-managed P-states"),
        ('microcode = "debian:intel-microcode"', {}, {"microcode": "0x2"}, "to unload microcode"),
    ],
)
def test_plan_and_report_count_the_same_resets(tmp_path, keys, in_a, in_b, said):
    matrix = load(tmp_path, f"rounds = 6\nseed = 7\n{STOCK}[variants.a]\n[variants.b]\n{keys}")
    cells = [
        replace(make_cell(v.name), parameters=v.cmdline, microcode={"306c3": (2,)} if v.microcode else {})
        for v in (cell.variant for cell in matrix.cells)
    ]
    machine = FakeMachine(tmp_path, make_plan(cells, 6, settings=matrix.settings))
    machine.changes = lambda: {"a": in_a, "b": in_b}.get(machine.running, {})
    counted = resets([machine.power_on()])
    assert foreseen(matrix).total() == counted.total() == machine.starts - 1
    assert said in describe(matrix)
