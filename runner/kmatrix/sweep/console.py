"""Listening to a guest's serial console."""

import contextlib
import os
import re
import select
import subprocess
import time
from collections.abc import Iterator
from typing import BinaryIO

from kmatrix.formats import words

_SAID = re.compile(rf"(?:^|\] ){words.PREFIX}(.*)")


def lines(qemu: subprocess.Popen[bytes], log: BinaryIO, patience: float) -> Iterator[str]:
    """Until QEMU ends. Raises TimeoutError when the agent has said nothing for `patience` seconds, so that
    neither silence nor a kernel that only repeats a complaint is waited for without end."""
    assert qemu.stdout
    rest, deadline = b"", time.monotonic() + patience
    while (left := deadline - time.monotonic()) > 0 and select.select([qemu.stdout], [], [], left)[0]:
        data = os.read(qemu.stdout.fileno(), 65536)
        if not data:
            with contextlib.suppress(subprocess.TimeoutExpired):
                qemu.wait(10)
            return
        log.write(data)
        log.flush()
        *whole, rest = (rest + data).split(b"\n")
        for line in (raw.decode(errors="replace").strip() for raw in whole):
            if said(line):
                deadline = time.monotonic() + patience
            yield line
    raise TimeoutError


def said(line: str) -> str:
    """The agent's message in this line, if it holds one."""
    match = _SAID.search(line)
    return match[1] if match else ""
