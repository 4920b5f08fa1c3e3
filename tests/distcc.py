"""A distcc server of the test's own, on loopback."""

import contextlib
import re
import socket
import time

from kmatrix.host import process


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def server(log, env=None):
    """Gives its entry for DISTCC_HOSTS. Under the name localhost, distcc would compile by itself."""
    port = free_port()
    where = ["--listen=127.0.0.1", "--allow=127.0.0.1", f"--port={port}"]
    command = ["distccd", "--daemon", "--no-detach", *where, "--nice=0", "--log-stderr", "--log-level=info"]
    with (
        log.open("ab") as file,
        process.start(command, env={"TMPDIR": "/tmp", **(env or {})}, stdout=file) as run,
    ):
        while "listening on" not in log.read_text():
            assert run.poll() is None, log.read_text()
            time.sleep(0.05)
        yield f"127.0.0.1:{port}"


def served(log):
    """The source files that it has compiled."""
    return re.findall(r"COMPILE_OK .* (\S+\.c)$", log.read_text(), re.MULTILINE)
