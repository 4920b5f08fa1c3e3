"""Matrix files as editors save them and as people mistype them."""

import contextlib
import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmatrix.host.errors import BadInput
from kmatrix.plan import keys, table
from kmatrix.plan.kernel_spec import KernelTable
from kmatrix.plan.load import load_matrix
from kmatrix.plan.workloads import WorkloadTable
from kmatrix.plan.write import summary
from tests.unit.plan.matrices import SOURCE, STOCK, load, refusal

CLEAN = f"""# Coût de PTI
rounds = 2
workloads = ["own"]
{STOCK}
[variants.a]
pti = true
cmdline = '''
  nokaslr
  x="a b"
'''

[workload.own]
command = '''
true
'''
"""


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN.replace("\n", "\r\n").rstrip(),
        CLEAN.replace(" = ", "\t=\t").replace("\n[", "\n\n  ["),
    ],
)
def test_other_editors_give_the_same_matrix(tmp_path, text):
    clean = load(tmp_path, CLEAN)
    assert clean.cells[0].variant.cmdline == ("nokaslr", 'x="a b"')
    assert replace(load(tmp_path, text), text="") == replace(clean, text="")


def test_paths_start_at_the_matrix_and_may_hold_accents(tmp_path, monkeypatch):
    folder = tmp_path / "mes expériences"
    (folder / "noyau é").mkdir(parents=True)
    (folder / "m.toml").write_text('[kernels.k]\nsource = "noyau é"', encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    assert load_matrix(Path(folder.name, "m.toml")).cells[0].kernel.source.path == folder / "noyau é"


def test_the_kernels_words_for_true_and_false_are_taken(tmp_path):
    variant = '[variants.v]\npti = "on"\nmds = "Off"\ntaa = true\nspectre_v2 = "eIBRS, lfence"'
    choices = load(tmp_path, STOCK + variant).cells[0].variant.choices
    assert choices == {"pti": True, "mds": False, "taa": True, "spectre_v2": "eibrs,lfence"}


def test_a_version_in_a_tables_name_is_read_as_meant(tmp_path):
    names = ["6", "6.1", "6.1.y", "6.12", "6.12.60", "v7.3-rc1"]
    text = "".join(f'[kernels.{name}]\nsource = "git:x://y#{name}"\n' for name in names if name != "6.1")
    text += '[kernels.6.12.toolchain]\ncompiler = "gcc-12"\n[variants.hz.250]\n'
    cells = load(tmp_path, text).cells
    assert [cell.name for cell in cells] == [f"{name}/hz.250" for name in names if name != "6.1"]
    assert all(cell.kernel.source.ref == cell.kernel.name for cell in cells)
    assert [cell.kernel.name for cell in cells if cell.kernel.toolchain.compiler] == ["6.12"]
    twice = STOCK.replace("stock", "6.1") + STOCK.replace("stock", '"6.1"')
    assert '"6.1" is given twice' in refusal(tmp_path, twice)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.encode("utf-16"), ["line 1 is not UTF-8", "UTF-16"]),
        (STOCK.encode("utf-16-le"), ["line 1", "Save the file as UTF-8"]),
        (f"\n{CLEAN}".encode("cp1252"), ["line 2 is not UTF-8"]),
        (STOCK.replace("\n", "\r"), ["line ends"]),
        ("", ["kernels is missing"]),
        ("quick = True", ["line 1", "quick = True", "lower case"]),
        ("\nbaseline = \u201ca\u201d\n", ["line 2", "straight quotes"]),
        ("rounds\u00a0= 3", ["no-break"]),
        ("[kernels.a]\nbinary = host\n", ["line 2", 'in quotes: name = "text"']),
        ('[kernels.a]\nbinary = "C:\\kernels"', ["backslash"]),
        ("rounds: 3", ["name = value"]),
        (STOCK + STOCK, ["line 3", "declared once"]),
        ("rounds = " + "[" * 5000, ["nested too deeply"]),
        ("a" + ".a" * 100_000 + " = 1", ["nested too deeply"]),
        ("rounds = " + "9" * 5000, ["too long"]),
        ("rounds = 0x" + "f" * 5000, ["too long"]),
        ("#" * 300_000, ["256 KiB"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_what_cannot_be_read_names_its_cause(tmp_path, text, words):
    message = refusal(tmp_path, text)
    assert [word for word in ["matrix.toml", *words] if word not in message] == [], message


@pytest.mark.parametrize(
    ("path", "word"), [("/dev/zero", "limit"), ("/", "directory"), ("/no/such", "No such")]
)
def test_what_is_no_matrix_file(path, word):
    with pytest.raises(BadInput, match=word):
        load_matrix(Path(path))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("matrices")


def read_or_refuse(folder, text):
    with contextlib.suppress(BadInput):
        matrix = load(folder, text)
        assert matrix.cells[0].kernel.name in dict(summary.sections(matrix)["Kernels"])
        assert json.loads(json.dumps(summary.as_json(matrix)))["boots"] == matrix.boots


@given(st.integers(0, len(CLEAN)), st.integers(0, 12), st.binary(max_size=12))
def test_no_bytes_give_a_traceback(folder, start, length, junk):
    clean = CLEAN.encode()
    read_or_refuse(folder, clean[:start] + junk + clean[start + length :])


ROWS = table.load_table()
PLACES = {
    "": keys.MatrixFile.model_fields,
    "machine.": keys.MachineTable.model_fields,
    "kernels.k.": KernelTable.model_fields,
    "variants.v.": [*keys.VariantTable.model_fields, "mitigations", *ROWS],
    "workload.syscall.": WorkloadTable.model_fields,
    "axes.": ["mitigations", *ROWS],
    "mitigation.pti.": table.MitigationTable.model_fields,
    "mitigation.smt.": table.MitigationTable.model_fields,
    "mitigation.new.": table.MitigationTable.model_fields,
    "mitigation.spectre_v2.modes.eibrs.": table.ModeTable.model_fields,
}
WORDS = [
    "v",
    "lts",
    "auto",
    "eibrs",
    "stuff",
    "pti",
    "new",
    "nopti",
    "leave-one-out",
    "CONFIG_X=y",
    "~x",
    "\0",
]
TEXTS = (st.sampled_from(WORDS) | st.text(max_size=4)).map(lambda text: json.dumps(text, ensure_ascii=False))
VALUES = st.recursive(
    TEXTS | st.sampled_from(["true", "false", "0", "-1", "1.5", "nan", "1979-05-27", "9" * 400]),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.tuples(TEXTS, inner).map(lambda pair: "{{ {} = {} }}".format(*pair))
    ),
    max_leaves=3,
)
KEYS = st.sampled_from([place + key for place, names in PLACES.items() for key in names])


@settings(max_examples=200)
@given(st.dictionaries(KEYS, VALUES, max_size=3))
def test_no_value_gives_a_traceback(folder, values):
    read_or_refuse(folder, "".join(f"{key} = {value}\n" for key, value in values.items()) + SOURCE)
