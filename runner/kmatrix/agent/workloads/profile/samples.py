"""From perf's data to the samples of each stack of kernel functions.

`perf script` would print a line for each frame, and take many times as long as the workload where the
machine is emulated. The format is in the kernel's include/uapi/linux/perf_event.h.
"""

import bisect
import functools
import re
import struct
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from kmatrix.agent.workloads.profile.perf import NoProfile, UnfitEvent
from kmatrix.formats.encoding.stacks import CPU_CLOCK, CYCLES, IDLE, UNKNOWN, USER, Stack

_HEADER = struct.Struct("<IHH")
_LOST, _THROTTLE, _SAMPLE, _ATTRIBUTES = 2, 5, 9, 64
_MODE, _KERNEL = 7, 1
_SOFTWARE = 1
# The bits of `sample_type` for the fields of eight bytes that can come before the call chain, in their order.
_IDENTIFIER, _IP, _TID, _TIME = 1 << 16, 1, 2, 4
_FIELDS = (_IDENTIFIER, _IP, _TID, _TIME, 1 << 3, 1 << 6, 1 << 9, 1 << 7, 1 << 8)
# From here on, an entry of a call chain is no address but says whose the next ones are.
_CONTEXT = 2**64 - 4095
_MOST_LOST = 0.02
# Of each sample. A throttled counter stands still until the next tick, which costs up to some tens of them.
_MOST_THROTTLES = 0.001
_LONGEST_FUNCTION = 1 << 20
# The idle task also runs the interrupts that wake it, which are work.
_INTERRUPT = re.compile(r"softirq|irq_exit|_interrupt$|^asm_sysvec_|^do_IRQ$")
# The linker's names for where a section or a table starts. A function starts there too.
_NO_FUNCTION = re.compile(rb"text_(start|end)$|_thunk_(start|end|array)$|^_s?text$|^__(start|end)_|^__pfx_")


class Span(NamedTuple):
    """When a part of the workload ran, in nanoseconds."""

    began: int
    ended: int
    part: str


class Symbols:
    """Of /proc/kallsyms, which has the modules too, at this boot's addresses. Few lines are ever split."""

    def __init__(self, listing: bytes) -> None:
        self._lines = sorted(listing.splitlines())
        if not self._lines or not int(self._lines[-1][:16], 16):
            raise NoProfile("/proc/kallsyms shows no addresses. Set the sysctl kernel.kptr_restrict to 1")
        self.name = functools.cache(self._name)

    def _name(self, address: int) -> str:
        end = bisect.bisect(self._lines, b"%016x~" % address)
        start = self._lines[end - 1][:16] if end else b"0"
        if address - int(start, 16) > _LONGEST_FUNCTION:
            return UNKNOWN
        here = (line.split() for line in self._lines[bisect.bisect_left(self._lines, start) : end])
        names = [words[2] for words in here if words[1] in b"tTwW" and not words[2].endswith(b"_etext")]
        # A system call without arguments has one body under a name for each ABI.
        best = min(names, key=lambda n: (bool(_NO_FUNCTION.search(n)), b"x64" not in n, n), default=b"")
        return best.decode(errors="replace").replace(";", ":") or UNKNOWN


def count(data: bytes, spans: Sequence[Span], symbols: Symbols, own: int) -> tuple[str, Counter[Stack]]:
    """The event that perf used, and the samples within `spans`, which are in order. `own` is perf's PID."""
    event, chains = _chains(data, spans, own)
    stacks: Counter[Stack] = Counter()
    for (part, idle, chain), samples in chains.items():
        addresses = [address for (address,) in struct.iter_unpack("<Q", chain) if address < _CONTEXT]
        # All but the first are return addresses, which can lie just past the end of the caller.
        names = [symbols.name(address - bool(depth)) for depth, address in enumerate(addresses)]
        if idle and not any(map(_INTERRUPT.search, names)):
            names = [IDLE]
        stacks[(part, *reversed(names or [UNKNOWN if chain else USER]))] += samples
    return event, stacks


def _chains(data: bytes, spans: Sequence[Span], own: int) -> tuple[str, Counter[tuple[str, bool, bytes]]]:
    """By the part, whether the idle task ran, and the kernel's call chain, which is empty in user space."""
    chains: Counter[tuple[str, bool, bytes]] = Counter()
    starts = [span.began for span in spans]
    event, fields, at, lost, throttles, seen = "", struct.Struct(""), 16, 0, 0, 0
    while at < len(data):
        kind, flags, size = _HEADER.unpack_from(data, at)
        if size < _HEADER.size:
            raise NoProfile("perf's data is damaged")
        if kind == _SAMPLE:
            seen += 1
            address, process, time, depth = fields.unpack_from(data, at)
            place = bisect.bisect(starts, time) - 1
            if place >= 0 and time < spans[place].ended and process != own:
                chain = b""
                if flags & _MODE == _KERNEL:
                    chain = data[at + fields.size : at + fields.size + 8 * depth] or address
                chains[spans[place].part, not process, chain] += 1
        elif kind == _LOST:
            lost += struct.unpack_from("<Q", data, at + 16)[0]
        elif kind == _THROTTLE:
            throttles += 1
        elif kind == _ATTRIBUTES and not event:
            source, present = struct.unpack_from("<I20xQ", data, at + _HEADER.size)
            event, codes = CPU_CLOCK if source == _SOFTWARE else CYCLES, {_IP: "8s", _TID: "I4x", _TIME: "Q"}
            fields = struct.Struct(f"<8x{''.join(codes.get(f, '8x') for f in _FIELDS if f & present)}Q")
        at += size
    if lost > _MOST_LOST * seen:
        raise NoProfile(f"perf could not keep up, and lost {lost:,} of {lost + seen:,} samples")
    if event == CYCLES and throttles > _MOST_THROTTLES * seen:
        raise UnfitEvent(f"the kernel throttled the cycle counter {throttles:,} times in {seen:,} samples")
    return event, chains
