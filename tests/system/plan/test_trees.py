"""The mitigation table against the source of real kernels. Nothing is compiled."""

import re
from pathlib import Path

import pytest

from kmatrix.formats.records import Facts
from kmatrix.kernels.sources.trees import source_trees
from kmatrix.mitigations import cmdline
from kmatrix.mitigations.evidence import read_states
from kmatrix.mitigations.options import symbols
from kmatrix.mitigations.table import rules
from kmatrix.plan.kernel_spec import KernelTable, kernel_spec
from kmatrix.plan.table import load_table

TABLE = load_table()
# Each tree, and the boot parameters and modes of the table that came after it.
TREES = [
    pytest.param("bullseye/linux-source-5.10", {"spectre_bhi", "stuff"}, marks=pytest.mark.optin),
    pytest.param("linux-source-6.1", {"stuff"}, marks=pytest.mark.optin),
    pytest.param("linux-source-6.12", set(), marks=pytest.mark.slow),
    pytest.param("trixie-backports/linux-source-7.3", set(), marks=pytest.mark.optin),
]
PARSERS = ("arch/x86/kernel/cpu/bugs.c", "arch/x86/kernel/cpu/tsx.c", "arch/x86/mm/pti.c", "kernel/cpu.c")
# Not about x86, and not a mitigation.
OTHER_FILES = {"ghostwrite", "old_microcode"}
# The kernel's arrays of strings that are not named after a row.
ARRAYS = {"ssb": "ssbd"}


@pytest.mark.parametrize(("package", "later"), TREES)
def test_the_table_covers_the_tree(package, later):
    spec = kernel_spec("k", KernelTable(source=f"debian:{package}"), Path())
    with source_trees([spec]) as trees:
        files = trees[spec].contents.read([*PARSERS, "arch/x86/Kconfig", "drivers/base/cpu.c"])
        texts = {name: file.data.decode() for name, file in files}
    code = "".join(texts[name] for name in PARSERS)
    menu = texts["arch/x86/Kconfig"].partition("menuconfig CPU_MITIGATIONS")[2]
    sysfs = texts["drivers/base/cpu.c"]

    options = set(re.findall(r"^config (\w+)", menu.partition("\nendif")[0], re.MULTILINE))
    assert len(options) > 10
    assert options - set(symbols(TABLE)) <= {"CALL_THUNKS_DEBUG"}

    files = set(re.findall(r"DEVICE_ATTR\((\w+), 0444, cpu_show_", sysfs)) - OTHER_FILES
    assert files == {row.rule.file for row in TABLE.values()} - {""}

    # KVM's parameter is a module's, and is declared another way.
    settings = [(row, choice) for row in TABLE.values() for choice in (True, False, *row.modes)]
    words = {
        word for row, choice in settings for word in row.parameters(choice) if not word.startswith("kvm.")
    }
    unknown = {cmdline.key(word) for word in words if f'"{cmdline.key(word)}"' not in code}
    values = {word.partition("=")[2] for word in words} - {""}
    unknown |= {v for v in values if f'"{v}"' not in code and not all(f'"{p}"' in code for p in v.split(","))}
    assert unknown == later

    arrays = re.findall(r"const (\w+)_strings\[\] = \{(.*?)\};", code, re.DOTALL)
    strings = [
        (ARRAYS.get(array, array), constant, text)
        for array, body in arrays
        for constant, text in re.findall(r'\[(\w+)\]\s*= "(.*)"', body)
        # Its strings go to the log alone.
        if array != "spectre_v2_user"
    ]
    assert len(strings) > 50
    for name, constant, text in strings:
        facts = Facts("", vulnerabilities={TABLE[name].rule.file: text})
        state = read_states(rules(TABLE), facts, None)[name]
        assert state.status != "unknown", text
        if re.search(r"(?<!TSX)_(OFF|NONE)$", constant):
            assert state.status == "off", text
        elif text.startswith("Mitigation") and "Vulnerable" not in text:
            assert state.status in ("on", "covered"), text
