"""Stored names do not follow Python's."""

import dataclasses
import re

import pytest

from kmatrix.formats import names
from kmatrix.formats.encoding import codec
from kmatrix.host.files import resource


def renamed_blob():
    kind = dataclasses.make_dataclass("Blob", [("start", int, 0), ("size", int, 0), ("crc32", int, 0)])
    kind.__module__ = "kmatrix.formats.blob"
    return kind


def test_a_renamed_field_is_refused_until_the_table_knows_of_it():
    with pytest.raises(LookupError, match="'offset', 'start'"):
        codec.decode(renamed_blob(), b'{"offset":5}')


def test_and_then_keeps_its_key(monkeypatch):
    monkeypatch.setitem(names.KEYS, "Blob", "offset=start size crc32")
    stored = b'{"offset":5,"size":6,"crc32":7}'
    blob = codec.decode(renamed_blob(), stored)
    assert (blob.start, codec.encode(blob)) == (5, stored)


def test_the_manual_lists_every_kind_and_key_of_the_journal():
    listed = set(re.findall(r"`(\w+)`", resource("docs/formats.md").read_text()))
    in_journal = list(names.KEYS.values())[: list(names.KEYS).index("Stamp")]
    keys = {word.partition("=")[0] for row in in_journal for word in row.split()}
    assert (keys | {kind.decode() for kind in names.KINDS.values()}) - listed == set()
