"""Building images with the real command, and booting them in a QEMU that a test can interfere with."""

import contextlib
import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from kmatrix.host import process
from kmatrix.targets.qemu import console
from kmatrix.targets.qemu.guest import Guest

KMATRIX = Path(sys.executable).with_name("kmatrix")
# Only a guest that is lost waits this long, so it can be ample even on a busy machine.
PATIENCE = 400

# Debian's ready-made kernel, which needs no compile.
STOCK = """
[kernels.stock]
binary = "debian:linux-image-amd64"
"""
# The mitigated build of examples/insecure.toml, as launcher and cell. A hop takes a third of the time.
SMALL = """
launcher = "lts"
[kernels.lts]
source = "debian:linux-source-6.12"
config = "qemu"
"""


def kmatrix(*arguments, status=0):
    done = subprocess.run(
        [KMATRIX, *map(str, arguments)], capture_output=True, text=True, stdin=subprocess.DEVNULL
    )
    assert done.returncode == status, done.stdout + done.stderr
    # A crash exits with 1 too. The traceback of a workload or of the agent may be quoted then.
    assert ('cli/main.py", line' if status else "Traceback") not in done.stderr, done.stderr
    return done


def build(folder, matrix, *options):
    """The image of a matrix, given as text."""
    (folder / "matrix.toml").write_text(matrix)
    kmatrix("build", folder / "matrix.toml", "-o", folder / "sweep.img", *options)
    return folder / "sweep.img"


def sweep(image, *options, cpu="Haswell-v4", status=0):
    """Runs `kmatrix qemu`, always emulated, and gives the report."""
    kmatrix("qemu", image, "--cpu", cpu, *options, status=status)
    return report(image)


def report(*inputs):
    return json.loads(kmatrix("report", *inputs, "--format", "json").stdout)


class Machine:
    """A running QEMU. `text` is all that its console has shown so far."""

    def __init__(self, qemu, log, monitor):
        self.qemu, self.text, self._monitor = qemu, "", monitor
        self._lines = console.lines(qemu, log, PATIENCE)

    def wait_for(self, wanted):
        for line in self._lines:
            self.text += line + "\n"
            if wanted in line:
                return line
        raise AssertionError(f"QEMU ended before {wanted!r} was shown:\n{self.text}")

    def wait_until_off(self):
        for line in self._lines:
            self.text += line + "\n"
        assert self.qemu.returncode == 0, self.text
        return self.text

    def ask(self, command, **arguments):
        """One command to QEMU's machine protocol."""
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(self._monitor)
            stream = connection.makefile("rw")
            for request in ({"execute": "qmp_capabilities"}, {"execute": command, "arguments": arguments}):
                print(json.dumps(request), file=stream, flush=True)
                answer = next(a for a in map(json.loads, stream) if "return" in a or "error" in a)
            assert "error" not in answer, answer
            return answer["return"]


@contextlib.contextmanager
def boot(image, *extra, guest=None, command=None):
    """Leaving the block cuts the power."""
    command = command or (guest or Guest()).command(image)
    with tempfile.TemporaryDirectory() as folder, open(f"{image}.console.log", "ab") as log:
        monitor = f"{folder}/monitor"
        with process.start([*command, "-qmp", f"unix:{monitor},server,nowait", *map(str, extra)]) as qemu:
            try:
                yield Machine(qemu, log, monitor)
            finally:
                qemu.kill()
