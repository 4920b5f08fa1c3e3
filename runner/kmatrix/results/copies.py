"""Reading several journals, some of which may be copies of one that are damaged in different places."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

from kmatrix.formats.journal import BLOCK, END_GAP, Journal, Partition, blocks, is_attempt
from kmatrix.host.errors import BadInput
from kmatrix.results.history import History
from kmatrix.results.opening import history_at, load_history, open_source


def load_mended(path: Path, journals: Sequence[Path]) -> History:
    """What it has lost is taken from any copy among the `journals` that has it whole."""
    with contextlib.suppress(BadInput):  # a copy may have its plan, and otherwise this fails again below
        history = load_history(path)
        if len(journals) == 1 or not history.damaged:
            return history
    with open_source(path) as descriptor:
        partition = Partition(descriptor)
        with open(os.memfd_create("journal"), "wb") as mended:
            end = end_of(partition)
            mended.writelines(partition.read(at, min(END_GAP, end - at)) for at in range(0, end, END_GAP))
            for other in (other for other in journals if other != path):
                with open_source(other) as theirs:
                    for offset, record in _lost(partition, Partition(theirs)):
                        mended.seek(offset)
                        mended.write(record.ljust(blocks(len(record)), b"\0"))
            mended.flush()
            return history_at(path, partition, Journal(mended.fileno(), thorough=True))


def _lost(partition: Partition, copy: Partition) -> list[tuple[int, bytes]]:
    """The records that only `copy` has whole, as far as it is the same journal.

    Two hosts' copies of one image share their plan, but no attempt. Copies that were run on separately
    are the same up to the last record that they share.
    """
    lost: list[tuple[int, bytes]] = []
    shared, proven = 0, False
    for offset, record in copy.whole_records():
        own = partition.whole_record(offset)
        if not own:
            lost.append((offset, record))
        elif own == record:
            shared, proven = len(lost), proven or is_attempt(record)
        else:
            del lost[shared:]
            break
    return lost if proven else []


def end_of(partition: Partition) -> int:
    """After the last record, or what is left of it."""
    last = max(partition.record_offsets(), default=0)
    end = last + blocks(len(partition.whole_record(last)))
    while partition.read(end, BLOCK).strip(b"\0"):
        end += BLOCK
    return min(end, partition.size)
