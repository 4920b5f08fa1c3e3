"""Copies of one journal that are damaged in different places make a whole one."""

import random

import pytest

from kmatrix.formats.journal import BLOCK, frame
from kmatrix.formats.records import Started
from tests.unit.report.made_up import report, run, sweep, warned


def damaged(source, path, records, *, zeroed=False):
    """Each record of a made-up journal takes one block: the plan, and then four for each boot."""
    data = bytearray(source.read_bytes())
    for at in (record * BLOCK for record in records):
        if zeroed:
            data[at : at + BLOCK] = bytes(BLOCK)
        else:
            data[at + 40] ^= 1
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("zeroed", [False, True])
@pytest.mark.parametrize(
    ("one", "other"), [([6], [7]), ([5], [8]), ([3], [11]), ([0], [2]), ([4, 5], [3, 6]), ([16], [15])]
)
def test_each_record_counts_from_the_copy_that_has_it_whole(tmp_path, one, other, zeroed):
    whole = sweep(tmp_path / "whole.bin", rounds=2)
    a, b = (damaged(whole, tmp_path / n, own, zeroed=zeroed) for n, own in (("a", one), ("b", other)))
    assert report(a, b) == report(b, a) == report(whole)


def test_three_copies_that_each_lost_a_third(tmp_path):
    whole, records = sweep(tmp_path / "whole.bin"), random.Random(1).sample(range(65), 65)
    copies = [damaged(whole, tmp_path / str(n), records[n::3]) for n in range(3)]
    assert report(*copies) == report(whole)


def test_what_both_copies_lost_is_missing_once(tmp_path):
    whole = sweep(tmp_path / "whole.bin")
    a, b = damaged(whole, tmp_path / "a", [3, 7]), damaged(whole, tmp_path / "b", [7, 11])
    assert report(a, b) == report(damaged(whole, tmp_path / "c", [7]))
    assert warned(report(a, b), "results are missing")


def test_another_sweep_lends_no_records(tmp_path):
    a = damaged(sweep(tmp_path / "whole.bin"), tmp_path / "a", [0])
    done = run(a, sweep(tmp_path / "other.bin"))
    assert done.status == 2
    assert f"cannot read {a}" in done.err


def test_a_copy_that_went_its_own_way_lends_only_what_came_before(tmp_path):
    whole, fork = sweep(tmp_path / "whole.bin"), tmp_path / "fork"
    fork.write_bytes(whole.read_bytes()[: 7 * BLOCK] + frame(Started("machine")) * 2)
    found = report(damaged(whole, tmp_path / "a", [3, 7]), fork)
    assert warned(found, f"at byte {7 * BLOCK} ")
    assert not warned(found, f"at byte {3 * BLOCK} ")
