import random
import struct

import pytest

from kmatrix.agent.workloads.profile.perf import NoProfile, UnfitEvent
from kmatrix.agent.workloads.profile.samples import Span, Symbols, count
from kmatrix.formats.encoding.stacks import CALLERS, fold, unfold

TEXT, MODULE = 0xFFFFFFFF9A000000, 0xFFFFFFFFC0100000
LISTING = b"".join(
    b"%016x %s\n" % row
    for row in (
        (MODULE, b"t ext4_read.part.0\t[ext4]"),
        (0, b"A fixed_percpu_data"),
        (TEXT, b"T _stext"),
        (TEXT, b"T __entry_text_start"),
        (TEXT, b"T entry"),
        (TEXT + 0x100, b"T __do_sys_getppid"),
        (TEXT + 0x100, b"T __x64_sys_getppid"),
        (TEXT + 0x200, b"t do_idle"),
        (TEXT + 0x300, b"t handle_softirqs"),
        (TEXT + 0x400, b"T _etext"),
    )
)
PERF = 99


def record(kind, body, flags=0):
    return struct.pack("<IHH", kind, flags, 8 + len(body)) + body


def data(*samples, source=1, identifier=False):
    """Each sample is a process, a time and the kernel's addresses."""
    fields = 0b10100111 | identifier << 16
    parts = [b"PERFILE2" + bytes(8), record(64, struct.pack("<I20xQ", source, fields))]
    for process, time, *chain in samples:
        words = [2**64 - 128, *chain] if chain else []
        body = struct.pack(f"<QIIQQQ{len(words)}Q", 1, process, process, time, 0, len(words), *words)
        parts.append(record(9, bytes(8 * identifier) + body, 1 if chain else 2))
    return b"".join(parts)


@pytest.mark.parametrize(("source", "identifier", "event"), [(1, False, "cpu-clock"), (0, True, "cycles")])
def test_samples_are_counted_by_part_and_stack(source, identifier, event):
    samples = [
        (5, 9, TEXT),  # too early
        (5, 10, TEXT + 0x100, TEXT + 0x100),  # a call at the very end of its caller
        (5, 11),
        (PERF, 12, TEXT),
        (0, 13, TEXT + 0x210),
        (0, 14, MODULE + 4, TEXT + 0x310, TEXT + 0x210),
        (5, 20, TEXT),  # between the parts
        (5, 30, TEXT + 0x500),
        (5, 31, MODULE + (1 << 24)),
    ]
    spans = [Span(10, 20, "a"), Span(30, 40, "b")]
    assert count(data(*samples, source=source, identifier=identifier), spans, Symbols(LISTING), PERF) == (
        event,
        {
            ("a", "entry", "__x64_sys_getppid"): 1,
            ("a", "[user]"): 1,
            ("a", "[idle]"): 1,
            ("a", "do_idle", "handle_softirqs", "ext4_read.part.0"): 1,
            ("b", "[unknown]"): 2,
        },
    )


def test_lost_samples_and_hidden_addresses_give_no_profile():
    with pytest.raises(NoProfile, match="lost 7 of 8"):
        count(data((5, 1)) + record(2, struct.pack("<QQ", 1, 7)), [Span(0, 9, "")], Symbols(LISTING), PERF)
    with pytest.raises(NoProfile, match="kptr_restrict"):
        Symbols(b"0000000000000000 T _stext\n")


def test_a_counter_that_the_kernel_throttles_is_not_taken_for_less_work():
    def counted(throttles):
        stream = data(*[(5, 1)] * 2000, source=0) + record(5, bytes(24)) * throttles
        return count(stream, [Span(0, 9, "")], Symbols(LISTING), PERF)

    assert counted(1) == ("cycles", {("", "[user]"): 2000})
    with pytest.raises(UnfitEvent, match="throttled the cycle counter 100 times"):
        counted(100)


def test_to_fit_rare_stacks_lose_their_callers_and_no_function_loses_a_sample():
    rng = random.Random(1)
    stacks = {("", *(f"f{rng.randrange(500)}" for _ in range(8)), f"leaf{n % 5}"): 1 for n in range(2000)}
    stacks["", "a", "b", "hot"] = 50
    assert unfold(fold(stacks, 1 << 20)) == stacks
    assert unfold(fold(stacks, 500)) == {("", "a", "b", "hot"): 50} | {
        ("", CALLERS, f"leaf{n}"): 400 for n in range(5)
    }
