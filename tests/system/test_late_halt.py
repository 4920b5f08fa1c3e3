"""A second CPU that has reported that it is stopped, and halts only after kexec has copied the next kernel.

QEMU runs its CPUs in turns, so it does this by itself now and then. Here its debugger port forces it.
"""

import socket
import struct
import time

import pytest

from kmatrix.results.opening import load_history
from tests.system.harness import PATIENCE, SMALL, boot, build

pytestmark = [pytest.mark.slow, pytest.mark.optin]

IDT, REBOOT_VECTOR, HLT = 0xFFFFFE0000000000, 0xF8, b"\xf4"


class Debugger:
    """GDB's remote protocol, which counts CPUs from 1. Connecting pauses the guest."""

    def __init__(self, connection):
        self._stream = connection.makefile("rwb", buffering=0)
        self._answer()

    def send(self, packet):
        self._stream.write(b"+$%s#%02x" % (packet.encode(), sum(packet.encode()) % 256))

    def _answer(self):
        text = b"".join(iter(lambda: self._stream.read(1) or b"#", b"#"))
        return text.partition(b"$")[2].decode()

    def ask(self, packet):
        self.send(packet)
        return self._answer()

    def memory(self, address, size):
        return bytes.fromhex(self.ask(f"m{address:x},{size:x}"))

    def rip(self, cpu):
        self.ask(f"Hg{cpu}")
        return struct.unpack_from("<Q", bytes.fromhex(self.ask("g")), 16 * 8)[0]

    def run_briefly(self, cpu):
        self.send(f"vCont;c:{cpu}")
        time.sleep(0.002)
        self._stream.write(b"\x03")
        self._answer()


def halt_late(debugger):
    low, middle, high = struct.unpack("<H4xHI4x", debugger.memory(IDT + 16 * REBOOT_VECTOR, 16))
    handler = f"1,{high << 32 | middle << 16 | low:x},1"
    debugger.ask(f"Z{handler}")
    debugger.ask("c")
    debugger.ask(f"z{handler}")
    while debugger.memory(debugger.rip(2), 1) != HLT:
        debugger.ask("vCont;s:2")
    # The copying is done by one page of code at its physical address.
    while (copier := debugger.rip(1)) >> 63:
        debugger.run_briefly(1)
    while debugger.rip(1) >> 12 == copier >> 12:
        debugger.run_briefly(1)
    debugger.send("c")


@pytest.mark.parametrize(("cmdline", "outcomes"), [("", ["ok", "ok"]), ("nokaslr", ["ok", "failed", "ok"])])
def test_it_costs_a_boot_only_without_kaslr(tmp_path, tmp_path_factory, cmdline, outcomes):
    rest = f'[variants.a]\ncmdline = "{cmdline}"\n[workload.w]\ncommand = "sleep 1"\nrepeat = 1\n'
    image = build(tmp_path, f'rounds = 2\nworkloads = ["w"]\n{SMALL}{rest}')
    port = tmp_path_factory.mktemp("gdb") / "port"  # a socket's path has to be short
    with boot(image, "-gdb", f"unix:{port},server,nowait") as machine, socket.socket(socket.AF_UNIX) as ours:
        machine.wait_for("running w")
        ours.settimeout(PATIENCE)
        ours.connect(str(port))
        halt_late(Debugger(ours))
        machine.wait_until_off()
    assert [boot.status for boot in load_history(image).recorded_boots] == outcomes
