"""Running or resuming an image's sweep in QEMU."""

import collections
import os
from collections.abc import Sequence
from pathlib import Path

from kmatrix.formats import words
from kmatrix.formats.journal import Journal
from kmatrix.formats.plan import Plan, Settings, memory_needed
from kmatrix.host import process
from kmatrix.host.console import say
from kmatrix.host.errors import BadInput, Failure
from kmatrix.image.cmdline import serial_port
from kmatrix.targets.qemu import console
from kmatrix.targets.qemu.guest import EMULATED_CPU, Guest
from kmatrix.targets.qemu.kvm import kvm_works


def guest_for(journal: Journal, *, cpu: str | None, cpus: int | None, memory: int | None) -> Guest:
    """What is not given is chosen to suit the plan and this host."""
    plan = journal.plan
    port = console_port(plan.settings)
    if not cpu:
        kernel = (plan.launcher or plan.cells[0].boot).kernel
        cpu = "host" if kvm_works(os.pread(journal.descriptor, kernel.size, kernel.offset)) else EMULATED_CPU
    return Guest(
        cpu=cpu,
        cpus=cpus or max([2, *(number + 1 for number in plan.settings.pin)]),
        memory=memory or max(1024, (memory_needed(plan) * 5 // 4 >> 20) + 128),
        port=port,
    )


def console_port(settings: Settings) -> int:
    if not (port := serial_port(settings.console)):
        raise BadInput(
            f"machine.console is {settings.console!r}, so the sweep could not be followed in QEMU",
            'To rehearse, set it to one of "ttyS0" to "ttyS3".',
        )
    return port[0]


def patience_for(plan: Plan) -> float:
    """Longer than any step, and than the watchdog that would end a hung one."""
    longest = max([plan.settings.disk_wait, *(workload.allowance for workload in plan.workloads)])
    return longest + max(plan.settings.watchdog, 120) + 60


def console_log(image: Path) -> Path:
    return Path(f"{image.name if image.is_block_device() else image}.console.log")


def run_guest(command: Sequence[str], log: Path, patience: float) -> None:
    """Passes the agent's messages on. Returns once the guest has said that the sweep is complete."""
    recent: collections.deque[str] = collections.deque(maxlen=8)
    complete = False
    with log.open("ab") as file, process.start(command) as qemu:
        try:
            for line in console.lines(qemu, file, patience):
                if line and "TCG doesn't support requested feature" not in line:
                    recent.append(line[:200])
                message = console.said(line)
                if message.startswith(words.STOPPED):
                    reason = message.removeprefix(words.STOPPED)
                    raise Failure(f"the sweep stopped: {reason}", f"The guest's console is in {log}.")
                if "---[ end Kernel panic" in line:
                    trouble = "the launcher panicked, perhaps from too little memory"
                    break
                if message and not message.startswith("  running "):
                    say(message)
                complete |= message.startswith(words.COMPLETE)
            else:
                trouble = f"QEMU ended with status {qemu.returncode} before the sweep did"
        except TimeoutError:
            trouble = f"the guest has been silent for {words.duration(patience)}"
    if not complete:
        hint = f"Its whole console is in {log}. Run `kmatrix qemu` on the image again to resume."
        raise Failure("\n".join([f"{trouble}. Its last lines:", *recent]) if recent else trouble, hint)
