"""A guest's serial console: logging it, and picking out what to pass on."""

import contextlib
import os
import re
import select
import subprocess
import time
from collections.abc import Iterator
from typing import BinaryIO

from kmatrix.formats.text import secrets, words

_SAID = re.compile(rf"(?:^|\] ){words.PREFIX}(.*)")
PANICKED = "the launcher panicked, perhaps from too little memory"
# A starting kernel gives its timer about 50 ms for five ticks, and QEMU may not be run in that time.
STARVED = "the launcher found no working timer, as happens when the host is very busy"


def lines(qemu: subprocess.Popen[bytes], log: BinaryIO, patience: float, *also: int) -> Iterator[str]:
    """Until QEMU ends. Raises TimeoutError when the agent has said nothing for `patience` seconds, so that
    neither silence nor a kernel that only repeats a complaint is waited for without end.

    An empty line comes whenever one of the descriptors `also` has something to read.
    """
    assert qemu.stdout
    rest, deadline = b"", time.monotonic() + patience

    def logged(raw: bytes) -> str:
        text = secrets.masked(raw.decode(errors="replace"))
        log.write(text.encode() + b"\n")
        log.flush()
        return text.strip()

    while (left := deadline - time.monotonic()) > 0:
        if qemu.stdout.fileno() not in select.select([qemu.stdout.fileno(), *also], [], [], left)[0]:
            yield ""
            continue
        data = os.read(qemu.stdout.fileno(), 65536)
        if not data:
            yield from map(logged, filter(None, [rest]))
            with contextlib.suppress(subprocess.TimeoutExpired):
                qemu.wait(10)
            return
        *whole, rest = (rest + data).split(b"\n")
        for line in list(map(logged, whole)):
            if said(line):
                deadline = time.monotonic() + patience
            yield line
    yield from map(logged, filter(None, [rest]))
    raise TimeoutError


def said(line: str) -> str:
    """The agent's message in this line, if it holds one."""
    match = _SAID.search(line)
    return match[1] if match else ""


def stop_reason(line: str) -> str:
    """Why the sweep cannot go on, if this line tells.

    Nothing else reads a meaning into a sweep's console. GRUB, /init and a launcher that panics halt with
    their reason on the screen, where a person at a real machine needs it. They cannot write to the journal,
    and QEMU has no event for a halt. An agent that fails to save its stop has only the console too. Images
    that are already built hold these words, so they must not change.
    """
    if (message := said(line)).startswith(words.STOPPED):
        return message.removeprefix(words.STOPPED)
    if "---[ end Kernel panic" not in line:
        return ""
    return STARVED if "IO-APIC + timer doesn't work" in line else PANICKED
