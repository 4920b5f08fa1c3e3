"""The one place that starts processes: argument lists, a small environment, closed stdin."""

import contextlib
import ctypes
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from kmatrix.host import programs
from kmatrix.host.errors import Failure

Arguments = Sequence[str | Path]
Stream = IO[bytes] | int

_INHERITED = ("HOME", "TMPDIR", "SSH_AUTH_SOCK", "GNUPGHOME")
_NETWORK_SUFFIXES = ("_proxy", "_ca_bundle", "_cainfo", "_cert_file", "_cert_dir")
_PR_SET_PDEATHSIG = 1
_libc = ctypes.CDLL(None)


def _environment(extra: Mapping[str, str]) -> dict[str, str]:
    kept = {k: v for k, v in os.environ.items() if k in _INHERITED or k.lower().endswith(_NETWORK_SUFFIXES)}
    return {**kept, "PATH": programs.search_path(), "LC_ALL": "C.UTF-8", "TZ": "UTC", **extra}


@contextlib.contextmanager
def start(
    arguments: Arguments,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    stdin: Stream = subprocess.DEVNULL,
    stdout: Stream = subprocess.PIPE,
    stderr: Stream = subprocess.STDOUT,
) -> Iterator[subprocess.Popen[bytes]]:
    """A running process. It and its children end with the block, and it dies if kmatrix is killed."""
    with subprocess.Popen(
        [programs.find(str(arguments[0])), *arguments[1:]],
        cwd=cwd,
        env=_environment(env or {}),
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        umask=0o022,
        start_new_session=True,
        preexec_fn=lambda: _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
    ) as child:
        try:
            yield child
        finally:
            # SIGTERM first, so that make deletes a half-written target and QEMU flushes its disk.
            for ending in (signal.SIGTERM, signal.SIGKILL):
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, ending)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(5)


def run(
    arguments: Arguments,
    *,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    feed: bytes = b"",
    check: bool = True,
    hint: str = "",
) -> subprocess.CompletedProcess[bytes]:
    """Run to the end. With `check`, a failure carries the last lines that the program printed."""
    with start(arguments, cwd=cwd, env=env, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        out, err = child.communicate(feed)
    if check and child.returncode:
        tail = "\n".join((err or out).decode(errors="replace").strip().splitlines()[-15:])
        raise Failure(f"{Path(arguments[0]).name} failed with status {child.returncode}:\n{tail}", hint)
    return subprocess.CompletedProcess(arguments, child.returncode, out, err)


def output(arguments: Arguments, *, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    return run(arguments, cwd=cwd, env=env).stdout.decode(errors="replace")
