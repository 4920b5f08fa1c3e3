"""What the release stored opens whole, and what it published keeps its keys."""

import csv
import gzip
import hashlib
import json
import subprocess
from pathlib import Path

import pytest

from kmatrix.formats.encoding import codec
from kmatrix.formats.journal import BLOCK, frame
from kmatrix.formats.launch import LaunchInfo
from kmatrix.results.opening import load_history, open_journal

GOLDEN = Path(__file__).parents[1] / "golden"
SWEEPS = [
    ("collected", "report.json.gz", "samples.csv"),
    ("launched.bin", "launched-report.json.gz", "launched.csv"),
]


@pytest.fixture
def stored(tmp_path, own_cache):
    subprocess.run(["tar", "-xf", GOLDEN / "collected.tar.xz"], cwd=tmp_path, check=True)
    (tmp_path / "launched.bin").write_bytes(gzip.decompress((GOLDEN / "launched.bin.gz").read_bytes()))
    return tmp_path


def cut_to(new, old):
    """`new` without the keys that were added since `old`."""
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: cut_to(value, old[key]) for key, value in new.items() if key in old}
    if isinstance(new, list) and isinstance(old, list) and len(new) == len(old):
        return [cut_to(*pair) for pair in zip(new, old, strict=True)]
    return new


def key_paths(value, path=""):
    if isinstance(value, dict):
        return {path}.union(*(key_paths(inner, f"{path}.{key}") for key, inner in value.items()))
    if isinstance(value, list):
        return {path}.union(*(key_paths(inner, path) for inner in value))
    return {path}


def test_the_files_are_as_the_release_wrote_them():
    listed = dict(line.split()[::-1] for line in (GOLDEN / "SHA256SUMS").read_text().splitlines())
    assert len(listed) == 10
    assert {name: hashlib.sha256((GOLDEN / name).read_bytes()).hexdigest() for name in listed} == listed


def test_every_kind_of_record_is_read_and_written_again_under_the_same_names(stored):
    kinds = set()
    for name, _, _ in SWEEPS:
        with open_journal(stored / name) as journal:
            records = [(0, journal.plan), *((e.offset, e.record(journal.plan)) for e in journal.entries())]
            for offset, record in records:
                old, new = journal.whole_record(offset), frame(record).rstrip(b"\0")
                assert (new[12:14], new[18:28]) == (old[12:14], old[18:28])
                assert cut_to(json.loads(new[28:]), json.loads(old[28:])) == json.loads(old[28:])
                kinds.add(old[18:28].rstrip(b"\0"))
    assert len(kinds) == 11


def test_the_ticket_keeps_the_names_that_the_old_agent_reads():
    old = (GOLDEN / "ticket.json").read_bytes()
    assert cut_to(json.loads(codec.encode(codec.decode(LaunchInfo, old))), json.loads(old)) == json.loads(old)


@pytest.mark.parametrize(("name", "report", "samples"), SWEEPS)
def test_a_report_has_the_same_boots_samples_and_keys(stored, kmatrix, name, report, samples):
    old = json.loads(gzip.decompress((GOLDEN / report).read_bytes()))
    new = json.loads(kmatrix("report", stored / name, "--format", "json"))
    assert key_paths(old) <= key_paths(new)
    for key in ("format", "complete", "margin", "boots", "images"):
        assert cut_to(new[key], old[key]) == old[key]
    rows = list(csv.DictReader((GOLDEN / samples).read_text().splitlines()))
    exported = csv.DictReader(kmatrix("report", stored / name, "--format", "csv").splitlines())
    assert cut_to(list(exported), rows) == rows


@pytest.mark.parametrize("source", ["collected", GOLDEN / "samples.csv"])
def test_times_give_the_same_slowdowns(stored, kmatrix, source):
    def slowdowns(report):
        return {c["metric"]: c["slowdown"] for c in report["comparisons"] if c["better"] == "lower"}

    old = slowdowns(json.loads(gzip.decompress((GOLDEN / "report.json.gz").read_bytes())))
    assert len(old) == 4
    assert slowdowns(json.loads(kmatrix("report", stored / source, "--format", "json"))) == pytest.approx(old)


@pytest.mark.parametrize("name", ["samples.csv", "launched.csv"])
def test_a_csv_keeps_every_sample(kmatrix, name):
    rows = list(csv.DictReader((GOLDEN / name).read_text().splitlines()))
    assert (
        cut_to(list(csv.DictReader(kmatrix("report", GOLDEN / name, "--format", "csv").splitlines())), rows)
        == rows
    )


def test_the_plan_prints_the_same(kmatrix):
    old = json.loads((GOLDEN / "plan.json").read_text())
    assert cut_to(json.loads(kmatrix("plan", GOLDEN / "matrix.toml", "--json")), old) == old


def test_collecting_a_collected_folder_gives_the_same_files(stored, kmatrix):
    def files(folder):
        return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}

    kmatrix("collect", stored / "collected", "-o", stored / "again")
    assert files(stored / "again") == files(stored / "collected")


def test_a_record_without_a_token_counts_only_where_no_damage_parts_it_from_its_attempt(stored):
    path = stored / "collected/journal.bin"
    data, whole = (
        path.read_bytes(),
        {recorded.attempt.token: recorded for recorded in load_history(path).recorded_boots},
    )
    for start in range(8 * BLOCK, 60 * BLOCK, BLOCK):
        path.write_bytes(data[:start] + bytes(3 * BLOCK) + data[start + 3 * BLOCK :])
        history = load_history(path)
        counted = [recorded for recorded in history.recorded_boots if recorded.status != "failed"]
        assert all(recorded == whole[recorded.attempt.token] for recorded in counted)
        assert len(counted) + len(history.missing) == 9


def test_the_parameters_that_x86_reads_apart_are_not_called_unknown(stored):
    recorded_boots = load_history(stored / "collected").recorded_boots
    assert 'Unknown kernel command line parameters "pti=on"' in recorded_boots[0].log
    assert not any(recorded.unknown_parameters for recorded in recorded_boots)
