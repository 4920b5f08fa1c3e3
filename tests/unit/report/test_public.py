"""`--public` lets no stored text through but the few kinds that the manual names."""

import dataclasses
import json
import types
import typing
from dataclasses import replace

import pytest

from kmatrix.formats.journal import frame
from kmatrix.formats.mitigations import State
from kmatrix.formats.plan import Plan
from kmatrix.formats.records import Ended, Stopped
from kmatrix.formats.workloads import Results
from kmatrix.results.opening import open_journal
from tests.unit.report.made_up import (
    ON_AND_OFF,
    cell,
    only,
    report,
    run,
    sweep,
    table,
    warned,
    with_workload,
    words,
)
from tests.unit.report.smoke import smoke

MARKER = "SeCrEt"
# Names from the matrix, the CPU's model, and the kernel's own words on its mitigations.
STAYS = {
    *("Cell.kernel", "Cell.variant", "Cell.choices", "Plan.analysis", "Workload.name", "Result.workload"),
    *("Metric.metric", "Metric.unit", "Facts.cpu_model", "Facts.vulnerabilities"),
    *("Rule.name", "Rule.file", "State.mode"),
}
# A journal with other text in these is not read.
BIT_SETS = {"Progress.done", "Progress.spared"}


def marked(value, hint, where=""):
    """With the marker in each text, and one more item in each list and table, whatever fields there are."""
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if where in STAYS | BIT_SETS or origin is typing.Literal:
        return value
    if origin in (typing.Union, types.UnionType):
        return marked(value, inner[0], where) if value is not None or is_text(inner[0]) else None
    if hint is str:
        return f"{value or ''}{MARKER}"
    if origin is tuple:
        extra = ["", "pti="] if inner[0] is str else []
        return tuple(marked(item, inner[0]) for item in (*(value or ()), *extra))
    if origin is dict:
        own = {key: marked(item, inner[1]) for key, item in (value or {}).items()}
        return own | {str: {MARKER: MARKER}, float: {MARKER: 1.0}, int: {MARKER: 1}}.get(inner[1], {})
    if dataclasses.is_dataclass(hint):
        return hint(
            **{
                name: marked(getattr(value, name, blank(kind)), kind, f"{hint.__name__}.{name}")
                for name, kind in typing.get_type_hints(hint).items()
            }
        )
    return value


def blank(kind):
    return kind() if kind in (int, float, bool) else None


def is_text(hint):
    return hint is str or typing.get_origin(hint) is dict or dataclasses.is_dataclass(hint)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """Two sweeps that differ in their names' meanings, with every kind of loss, and a CSV."""
    folder = tmp_path_factory.mktemp(MARKER)

    def change(boot):
        boot.log = f'[0.1] Unknown kernel command line parameters "{MARKER}", will be passed to user space.'
        boot.facts = replace(boot.facts, vulnerabilities={"meltdown": "Vulnerable"})
        boot.result = replace(
            boot.result, notes={"storage": boot.cell.variant, "busy units": f"{MARKER}-{boot.round}"}
        )
        if boot.round == 0:
            boot.result = replace(boot.result, error="it failed")
        elif boot.round == 1:
            boot.ended = Ended("unverified" if boot.cell.variant == "on" or not boot.first_try else "failed")
        elif boot.round == 2 and boot.cell.variant == "on":
            boot.result = replace(boot.result, digest="other")

    paths = []
    for number in (1, 2):
        cells = [ON_AND_OFF[0], replace(ON_AND_OFF[1], sysctls={"vm.x": str(number)})]
        path = sweep(
            folder / f"{number}.bin",
            cells,
            lambda c: {"m": 100 + len(c.variant)},
            change=change,
            host="h",
            boots=12,
            seed=number,
        )
        with open_journal(path) as journal:
            records = [
                journal.plan,
                *(entry.record(journal.plan) for entry in journal.entries()),
                Stopped("why"),
            ]
        new = [marked(record, type(record)) for record in records]
        # Only a boot without an error has samples, and only a record with its attempt's token counts.
        token = ""
        for place, (old, record) in enumerate(zip(records, new, strict=True)):
            if hasattr(old, "result") and not old.result.error:
                record = replace(record, result=replace(record.result, error=""))
            token = record.token if hasattr(record, "progress") else token
            new[place] = replace(record, token=token) if hasattr(record, "token") else record
        assert isinstance(new[0], Plan) and MARKER in new[0].title
        path.write_bytes(b"".join(map(frame, new)))
        paths.append(path)
    rows = [
        (MARKER, r, "6.1", v, "syscall", "m", "ns", "lower", 90 + r) for r in (1, 2) for v in ("off", "on")
    ]
    return [*paths, table(folder / "samples.csv", rows)]


@pytest.mark.parametrize("form", ["text", "markdown", "json", "csv", "html"])
def test_a_marker_in_every_stored_text_shows_in_no_format(inputs, tmp_path, form):
    plots = ["--plots", tmp_path] if form == "html" else []
    assert MARKER in run(*inputs, "--format", form.replace("html", "text"), "--all").out
    done = run(*inputs, "--format", form, "--all", "--public", "--fail-above", "0", *plots)
    assert "syscall" in done.out and done.status == 1
    files = [f"{file.name} {file.read_text()}" for file in tmp_path.glob("*.svg")]
    assert bool(files) == bool(plots)
    assert MARKER.lower() not in " ".join([done.out, done.err, *files]).lower()
    assert "logs and error messages" in " ".join((done.err if form == "csv" else done.out).split())


def test_the_figures_and_the_doubts_stay(inputs):
    whole, public = report(*inputs), report(*inputs, "--public")
    for key in ("comparisons", "summaries", "complete", "boots_left", "started"):
        assert public[key] == whole[key]
    assert [boot["status"] for boot in public["boots"]] == [boot["status"] for boot in whole["boots"]]
    assert {boot["host"] for boot in public["boots"]} == {"A", "B"}
    doubts = ("unverified", "failed boot", "syscall failed", "different work", "unfinished", "same storage")
    for doubt in (*doubts, "did not know", "busy units", "on#2", "drift", "from a CSV"):
        assert warned(whole, doubt) and warned(public, doubt), doubt


def test_the_proof_of_what_was_active_stays(tmp_path):
    path = smoke(tmp_path / "journal.bin")
    whole, public = report(path), report(path, "--public")
    for key in ("parameters", "states", "vulnerable", "release"):
        assert [boot[key] for boot in public["boots"]] == [boot[key] for boot in whole["boots"]]
    assert public["findings"] == whole["findings"] and public["warnings"] == whole["warnings"]
    assert public["boots"][0]["facts"]["vulnerabilities"] == whole["boots"][0]["facts"]["vulnerabilities"]
    assert "host-" in json.dumps(whole) and "host-" not in json.dumps(public)


def test_a_wrong_state_is_told_and_a_recipe_admits_its_gaps(tmp_path):
    def change(boot):
        if boot.round == 0 and boot.cell.variant == "on":
            boot.states, boot.ended = {"pti": State("off")}, Ended("unverified", f"pti is off; {MARKER}")

    off = replace(cell("off", pti=False), parameters=("nopti", "spectre_v2=retpoline", "root=/dev/sda"))
    path = sweep(tmp_path / "journal.bin", [off, ON_AND_OFF[1]], change=change)
    lost = only(report(path, "--public")["boots"], status="unverified")
    assert lost["reason"] == "pti: wanted on, but it is off"
    assert "nopti spectre_v2=retpoline; it also has settings that are left out" in words(path, "--public")


@pytest.mark.parametrize(
    ("tool", "names"),
    [
        ("hyperfine", {f"ssh {MARKER} true": "command 1", f"bin/{MARKER}": "command 2", "gzip-9": "gzip-9"}),
        (
            "wrk",
            {f"Latency (http://{MARKER}/, 1 threads)": "Latency (command 1)", "Requests/sec": "Requests/sec"},
        ),
        ("pgbench", {f"tps ({MARKER}.sql, 1 clients, simple)": "tps (command 1)"}),
        ("go", {f"BenchmarkGet/a.B/op (example.com/{MARKER})": "BenchmarkGet/a.B/op (command 1)"}),
        (
            "redis-benchmark",
            {
                f"GET {MARKER}.rps": "command 1.rps",
                f"GET {MARKER}.p50_latency_ms": "command 1.p50_latency_ms",
                "SET.rps (1 clients, 3 bytes)": "SET.rps (1 clients, 3 bytes)",
                "MSET (10 keys).rps": "MSET (10 keys).rps",
            },
        ),
        ("", {f"curl http://{MARKER}": "command 1", f"ls /{MARKER}": "command 2", "in / out": "in / out"}),
    ],
)
def test_what_a_tool_ran_does_not_show_in_the_name_of_a_metric(tmp_path, tool, names):
    first = next(iter(names))
    path = sweep(
        tmp_path / "journal.bin",
        costs=lambda cell: dict.fromkeys(names, 100 + len(cell.variant)),
        planned=with_workload(results=Results(tool) if tool else None),
        primary=(f"syscall/{first}",),
    )
    whole, public = report(path), report(path, "--public")
    assert public["comparisons"] == [row | {"metric": names[row["metric"]]} for row in whole["comparisons"]]
    assert only(public["comparisons"], primary=True)["metric"] == names[first]
    for form in ("text", "json", "csv"):
        assert MARKER not in run(path, "--public", "--all", "--format", form).out
