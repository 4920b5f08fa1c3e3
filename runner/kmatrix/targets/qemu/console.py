"""Listening to a guest's serial console."""

import contextlib
import os
import re
import select
import subprocess
import time
from collections.abc import Iterator
from typing import BinaryIO

from kmatrix.formats import secrets, words

_SAID = re.compile(rf"(?:^|\] ){words.PREFIX}(.*)")


def lines(qemu: subprocess.Popen[bytes], log: BinaryIO, patience: float) -> Iterator[str]:
    """Until QEMU ends. Raises TimeoutError when the agent has said nothing for `patience` seconds, so that
    neither silence nor a kernel that only repeats a complaint is waited for without end."""
    assert qemu.stdout
    rest, deadline = b"", time.monotonic() + patience

    def logged(raw: bytes) -> str:
        text = secrets.masked(raw.decode(errors="replace"))
        log.write(text.encode() + b"\n")
        log.flush()
        return text.strip()

    while (left := deadline - time.monotonic()) > 0 and select.select([qemu.stdout], [], [], left)[0]:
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
