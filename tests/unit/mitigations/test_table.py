"""A mitigation lives in its row of the table, and nowhere else."""

import ast
import subprocess
import sys

import pytest

from kmatrix.formats.encoding.codec import decode, encode
from kmatrix.formats.mitigations import Bit, Rule
from kmatrix.formats.records import Facts
from kmatrix.host.files import PACKAGE
from kmatrix.mitigations.evidence import msr_problems, read_states
from kmatrix.mitigations.table import rules
from kmatrix.plan.cells import parameters_for
from kmatrix.plan.table import load_table
from tests.unit.plan.matrices import STOCK, load, refusal, with_variant

ROW = """
[mitigation.foo]
on = "foo=on"
off = "foo=off"
file = "foo"
readings = [{ text = "Mitigation: Hardware", status = "on", mode = "hardware" }]
bits = [{ msr = 0x1A4, bit = 3, meaning = "FOO_DIS is on", unless_mode = ["hard*"], cleared = "always" }]
"""


def test_no_name_of_the_table_is_a_string_in_the_source():
    names, sources = set(load_table()), list(PACKAGE.rglob("*.py"))
    assert names and sources
    found = [
        f"{source.relative_to(PACKAGE)}:{node.lineno}: {node.value}"
        for source in sources
        for node in ast.walk(ast.parse(source.read_bytes()))
        if isinstance(node, ast.Constant) and node.value in names
    ]
    assert found == []


def test_one_row_adds_a_mitigation_with_a_register_check(tmp_path):
    matrix = load(tmp_path, with_variant("foo = false", STOCK) + ROW)
    assert parameters_for(matrix.cells[0].variant, matrix.table, None) == ("foo=off",)
    stored = decode(tuple[Rule, ...], encode(rules(matrix.table)))
    assert stored[-1].bits == (Bit("0x1a4", 3, "FOO_DIS is on", "always", unless_mode=("hard*",)),)

    def problems(line, register):
        facts = Facts("any", vulnerabilities={"foo": line}, msrs={"0x1a4": register})
        return msr_problems(stored, read_states(stored, facts, None), facts)

    assert problems("Vulnerable", 8) == [
        "inherited CPU state: FOO_DIS is on (MSR 0x1a4 bit 3), which this kernel did not ask for"
    ]
    assert problems("Vulnerable", 7) == problems("Mitigation: Hardware", 8) == problems("Garbled", 8) == []


@pytest.mark.parametrize(
    ("right", "wrong", "key"),
    [("bit = 3", "bit = 64", "bit"), ("0x1A4", '"EFER"', "msr"), ('"always"', '"often"', "cleared")],
)
def test_a_bad_bit_is_refused_by_its_key(tmp_path, right, wrong, key):
    assert f"mitigation.foo.bits[0].{key} has to be" in refusal(tmp_path, STOCK + ROW.replace(right, wrong))


def test_verifying_a_boot_imports_only_the_evidence():
    code = "import sys, kmatrix.agent.verify; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [name for name in modules if name.startswith("kmatrix.mitigations.")] == [
        "kmatrix.mitigations.evidence"
    ]
