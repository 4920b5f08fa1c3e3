import json
import re
import subprocess
import sys
import tomllib

import jsonschema
import pytest

from kmatrix.formats.records import Facts
from kmatrix.host.files import resource
from kmatrix.mitigations.evidence import read_states
from kmatrix.mitigations.table import rules
from kmatrix.plan.table import load_table
from kmatrix.plan.write.starter import starter
from tests.unit.plan.matrices import STOCK, load, with_variant

pytestmark = pytest.mark.usefixtures("own_cache")
INSECURE = str(resource("examples/insecure.toml"))
EXAMPLES = sorted(resource("examples").glob("*.toml"))
MANUAL = {
    f"{page} {number}": block
    for page in ("matrix", "mitigations")
    for number, block in enumerate(
        re.findall(r"```toml\n(.*?)```", resource(f"docs/{page}.md").read_text("utf-8"), re.DOTALL)
    )
}


def test_plan_as_json_and_as_text(kmatrix):
    plan = json.loads(kmatrix("plan", INSECURE, "--json"))
    assert [(cell["kernel"], cell["variant"]) for cell in plan["cells"]] == [
        ("lts", "mitigated"),
        ("lts", "insecure"),
    ]
    assert [build["removed"] for build in plan["builds"]] == [[], ["pti", "retpoline"]]
    assert plan["boots"] == 2 * plan["rounds"]
    text = kmatrix("plan", INSECURE)
    assert "pti=on spectre_v2=retpoline,generic" in text
    assert f"{plan['boots']} = 2 cells x" in text


def test_a_fault_exits_2_and_cannot_drive_the_terminal(kmatrix, tmp_path):
    (tmp_path / "m.toml").write_text(with_variant('"\\u001b[2J" = true'))
    assert "variants.v.\\x1b[2J: unknown key" in kmatrix("plan", tmp_path / "m.toml", status=2)


def test_plan_imports_nothing_heavy_and_leaves_no_cache(tmp_path):
    code = f"from kmatrix.cli.main import main; import sys; main(['plan', {INSECURE!r}]); print(*sys.modules)"
    environment = {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    words = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).split()
    assert "pydantic" in words
    assert {"numpy", "scipy", "matplotlib", "jinja2"}.isdisjoint(words)
    assert list(tmp_path.iterdir()) == []


def test_mitigations_lists_every_row_and_a_matrixs_own(kmatrix, tmp_path):
    (tmp_path / "m.toml").write_text(STOCK + '[mitigation.fpu]\nflags = ["fpu"]')
    listed = json.loads(kmatrix("mitigations", tmp_path / "m.toml", "--json"))["mitigations"]
    assert {row["name"]: row["status"] for row in listed}["fpu"] == "on"
    assert set(load_table()) <= {line.partition(" ")[0] for line in kmatrix("mitigations").splitlines()}


def test_init_writes_a_matrix_and_overwrites_none(kmatrix, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kmatrix("init")
    assert json.loads(kmatrix("plan", "matrix.toml", "--json"))["boots"] == 12
    (tmp_path / "matrix.toml").write_text("mine")
    assert "exists" in kmatrix("init", status=2)
    assert (tmp_path / "matrix.toml").read_text() == "mine"
    assert "no folder" in kmatrix("init", "no/such.toml", status=2)


@pytest.mark.parametrize("host_kernel", [True, False])
def test_every_suggestion_of_the_starter_works(tmp_path, host_kernel):
    files = {"mds": "Mitigation: Clear CPU buffers", "tsa": "Not affected"}
    facts = Facts("6.1", cpu_model="X\n{y}", vulnerabilities=files, smt_active=True, governor="powersave")
    text = starter(facts, read_states(rules(load_table()), facts, None), load_table(), host_kernel)
    matrix = load(tmp_path, re.sub(r"^# (?=\[|\w+ = )", "", text, flags=re.MULTILINE))
    assert (matrix.cells[0].kernel.text == "host") == host_kernel
    assert matrix.analysis.split.parts == {"buffers": "without-buffers"}
    assert matrix.settings.governor == "performance"


@pytest.fixture
def schema(kmatrix):
    schema = json.loads(kmatrix("schema"))
    return jsonschema.validators.validator_for(schema)(schema)


def test_the_schema_and_plan_accept_the_examples_and_the_manual(schema, kmatrix, tmp_path):
    schema.check_schema(schema.schema)
    assert EXAMPLES and MANUAL
    for example in EXAMPLES:
        schema.validate(tomllib.loads(example.read_text("utf-8")))
    for block in MANUAL.values():
        text = block if "[kernels." in block else block + STOCK
        schema.validate(tomllib.loads(text))
        assert load(tmp_path, text).cells


@pytest.mark.parametrize(
    "text",
    [
        "",
        "round = 1\n" + STOCK,
        "rounds = 0\n" + STOCK,
        with_variant("ptii = true"),
        with_variant('spectre_v2 = "eibrz"'),
        STOCK + "[axes]\npti = true",
        STOCK + "[mitigation.new]\nfil = 'x'",
    ],
)
def test_the_schema_finds_mistakes(schema, text):
    assert not schema.is_valid(tomllib.loads(text))
