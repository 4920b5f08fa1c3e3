import json
import os
import struct
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmatrix.formats.journal import BLOCK, MAGIC, Journal, Unreadable, shorten
from kmatrix.linux import crash_area
from kmatrix.results.history import read_history
from tests.unit.fake_machine import FakeMachine, every_boot, finished, make_plan


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    machine = FakeMachine(tmp_path_factory.mktemp("journal"), make_plan())
    machine.power_on()
    return machine.path.read_bytes()[: 32 * BLOCK]


def history_of(data):
    with open(os.memfd_create("journal"), "wb", buffering=0) as file:
        file.write(data)
        return read_history(Journal(file.fileno()))


def framed(kind, payload, version=1):
    checked = struct.pack("<HI10s", version, len(payload), kind) + payload
    return (MAGIC + struct.pack("<I", zlib.crc32(checked)) + checked).ljust(BLOCK, b"\0")


def read_without_traceback(data):
    try:
        history = history_of(data)
    except Unreadable:
        return None
    assert all(isinstance(remark, str) for remark in history.remarks())
    assert len(finished(history)) <= 6
    return history


def test_a_whole_journal_holds_every_boot(whole):
    history = history_of(whole)
    assert (finished(history), history.remarks()) == (every_boot(), [])


def test_a_damaged_record_is_named_and_costs_only_its_own_boot(whole):
    ended = 6 * BLOCK
    history = history_of(whole[: ended + 40] + b"!" + whole[ended + 41 :])
    assert history.remarks() == [
        f"a torn or damaged record at byte {ended} of the journal was dropped",
        "results are missing for k/a in round 1; `kmatrix requeue IMAGE` queues them again",
    ]
    assert [recorded.status for recorded in history.recorded_boots] == ["failed"] + ["ok"] * 5


def test_a_boot_whose_proof_is_damaged_does_not_count_as_verified(whole):
    history = history_of(whole[: 3 * BLOCK] + bytes(BLOCK) + whole[4 * BLOCK :])
    assert [recorded.status for recorded in history.recorded_boots] == ["unverified"] + ["ok"] * 5


def test_a_boot_never_gets_the_records_of_the_next(whole):
    history = history_of(whole[: 6 * BLOCK] + bytes(2 * BLOCK) + whole[8 * BLOCK :])
    assert [(v.status, len(v.measured)) for v in history.recorded_boots] == [("failed", 2)] + [("ok", 2)] * 4


def test_a_newer_format_is_refused_rather_than_misread(whole):
    with pytest.raises(Unreadable, match="newer kmatrix"):
        history_of(whole + framed(b"stopped", b'{"reason":""}', version=2))


def test_fields_from_a_later_release_are_ignored(whole):
    assert history_of(whole + framed(b"extended", b'{"rounds":3,"novelty":1}')).position.total == 9


@given(st.binary(max_size=600))
def test_any_bytes_are_no_journal(data):
    assert read_without_traceback(data) is None


@given(
    st.lists(st.tuples(st.integers(0, 31), st.integers(0, 500), st.binary(min_size=1)), max_size=6), st.data()
)
def test_damage_and_truncation_give_no_traceback(whole, damage, data):
    content = bytearray(whole)
    for block, offset, junk in damage:
        content[block * BLOCK + offset : block * BLOCK + offset + len(junk)] = junk
    read_without_traceback(content[: data.draw(st.integers(0, len(content)))])


ODD_VALUES = st.sampled_from(
    [None, -1, 0, 10**30, 1.5, float("nan"), "", "zz", "-1", [], [-1], [10**30], {}, True]
)


@given(st.integers(0, 31), st.data())
def test_well_framed_nonsense_gives_no_traceback(whole, block, data):
    _, length, kind = struct.unpack_from("<HI10s", whole, block * BLOCK + 12)
    record = inner = json.loads(whole[block * BLOCK + 28 :][:length])
    key = data.draw(st.sampled_from(sorted(inner)))
    if isinstance(inner[key], dict) and inner[key]:
        inner = inner[key]
        key = data.draw(st.sampled_from(sorted(inner)))
    inner[key] = data.draw(ODD_VALUES)
    changed = whole[: block * BLOCK] + framed(kind, json.dumps(record).encode())
    read_without_traceback(changed + whole[(block + 1) * BLOCK :][: data.draw(st.integers(0, 8)) * BLOCK])


def test_a_long_log_keeps_its_start_and_its_end():
    assert shorten("abcdefghij", 6) == "ab\n[4 characters left out]\nghij"


def test_the_crash_area_is_read_as_a_ring_and_the_dump_is_preferred():
    def zone(start, text):
        return (struct.pack("<4sII", b"DBGC", start, len(text)) + text).ljust(crash_area.SIZE // 2, b"\0")

    assert crash_area.messages(zone(0, b"") + zone(3, b"endthe ")) == "the end"
    assert crash_area.messages(zone(5, b"panic") + zone(7, b"console")) == "panic"
    assert crash_area.messages(b"\xff" * crash_area.SIZE) == ""
