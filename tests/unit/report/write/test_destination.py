"""Options are checked first, and a report never takes the place of results."""

import pytest

from tests.unit.report.made_up import (
    report,
    run,
    sweep,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "journal.bin"


def test_slips_are_refused_and_lose_nothing(path, tmp_path):
    before = sweep(path).read_bytes()
    assert "Did you mean off?" in run(path, "--baseline", "of").err
    for arguments in ([path, "-o", path], [tmp_path, "-o", path], [tmp_path / "absent"], ["/dev/zero"]):
        assert run(*arguments).status == 2
    assert path.read_bytes() == before


def test_options_are_checked_before_anything_is_written(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sweep(path)
    assert run(path, "-o", "-").out.startswith("Findings")
    for options in (["-o", "plot.png"], ["--plots", path], ["--plots", path / "below"]):
        done = run(path, *options)
        assert (done.status, done.out) == (2, "")
    with pytest.raises(SystemExit, match="2"):
        run(path, "--margin", "150", "-o", "wide.csv")
    assert list(tmp_path.iterdir()) == [path]
    run(path, "-o", "bug.markdown")
    assert (tmp_path / "bug.markdown").read_text().startswith("## Findings")


def test_a_table_in_an_input_folder_is_not_overwritten(path, tmp_path):
    samples = tmp_path / "tables" / "samples.csv"
    samples.parent.mkdir()
    run(sweep(path), "-o", samples)
    assert "is also an input" in run(samples.parent, "--format", "json", "-o", samples).err
    assert len(report(samples)["boots"]) == 16


def test_a_damaged_journal_is_not_overwritten_by_a_report(path, tmp_path):
    damaged = bytearray(sweep(path).read_bytes())
    damaged[100] ^= 1
    (tmp_path / "old").write_bytes(damaged)
    assert "holds the results of a sweep" in run(path, "-o", tmp_path / "old").err
    assert (tmp_path / "old").read_bytes() == damaged


def test_a_margin_that_looks_like_a_fraction_is_questioned(path):
    assert "means 0.02%" in run(sweep(path), "--margin", "0.02").err
    assert run(path, "--margin", "0.02%").err == ""
