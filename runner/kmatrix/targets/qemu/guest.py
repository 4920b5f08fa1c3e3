"""The virtual machine that `kmatrix qemu` runs an image in, as QEMU's command line."""

import json
from dataclasses import dataclass
from pathlib import Path

from kmatrix.host import process
from kmatrix.host.errors import BadInput
from kmatrix.targets.qemu import firmware

QEMU = "qemu-system-x86_64"
# Meltdown affects it, so that a kernel left to itself turns PTI on.
EMULATED_CPU = "Haswell-v4"
DISKS = {
    "virtio": ["virtio-blk-pci,drive={0}"],
    "usb": ["qemu-xhci,id={0}-usb", "usb-storage,bus={0}-usb.0,drive={0}"],
    "nvme": ["nvme,serial={0},drive={0}"],
    "ahci": ["ich9-ahci,id={0}-sata", "ide-hd,bus={0}-sata.0,drive={0}"],
}


def runs_on_kvm(cpu: str) -> bool:
    """Features may follow the model's name."""
    return cpu.partition(",")[0] == "host"


def check_model(cpu: str) -> None:
    """By making a machine with it that never starts."""
    machine = [QEMU, "-nodefaults", "-no-user-config", "-display", "none", "-accel", "tcg", "-cpu", cpu]
    trial = process.run([*machine, "-S", "-monitor", "stdio"], feed=b"quit\n", check=False)
    if trial.returncode:
        said = trial.stderr.decode(errors="replace").strip().rpartition("\n")[2].removeprefix(f"{QEMU}: ")
        raise BadInput(f"QEMU cannot emulate --cpu {cpu}: {said}", f"`{QEMU} -cpu help` lists its models.")


@dataclass(frozen=True)
class Guest:
    """The `cpu` called host runs on KVM, and any other is emulated. `memory` is in MiB.

    `port` is the number of the serial port that goes to standard output. `variables` is a store for UEFI's
    variables in place of the installed one, and with `keep_variables` the guest writes to that file.
    With `counting`, its clock moves on by a nanosecond for each instruction, and its CPU has that name.
    """

    cpu: str = EMULATED_CPU
    cpus: int = 2
    memory: int = 1024
    firmware: str = "bios"
    disk: str = "virtio"
    port: int = 0
    variables: Path | None = None
    keep_variables: bool = False
    counting: str = ""

    def machine(self) -> list[str]:
        """All but the disk."""
        return [
            *(QEMU, "-nodefaults", "-no-user-config", "-machine", "q35,sata=off,smbus=off"),
            *self._processor(),
            *("-smp", str(self.cpus), "-m", str(self.memory)),
            *("-display", "none", "-vga", "std", "-device", "i6300esb"),
            *("-serial", "null") * self.port,
            *("-serial", "stdio"),
            *firmware.arguments(self.firmware, self.variables, keep=self.keep_variables),
        ]

    def _processor(self) -> list[str]:
        if runs_on_kvm(self.cpu):
            return ["-accel", "kvm", "-cpu", self.cpu]
        model, comma, features = self.cpu.partition(",")
        # These tell a kernel to copy memory with instructions that the emulator runs a byte at a time.
        cpu = f"{model},erms=off,fsrm=off{comma}{features}"
        if self.counting:
            # With sleep=off an idle guest's clock would leap from timer to timer while the host is busy with
            # its disk, and so run into every timeout.
            return ["-accel", "tcg", "-icount", "shift=0,sleep=on", "-cpu", f"{cpu},model-id={self.counting}"]
        # With a thread for each CPU, QEMU 7.2 now and then runs code that another CPU has just patched in its
        # old form. A kernel then oopses on an int3 at a static key, and a JIT crashes.
        return ["-accel", "tcg,thread=single", "-cpu", cpu]

    def command(self, image: Path) -> list[str]:
        return [*self.machine(), *attach(image, self.disk, "sweep", boot=True)]


def attach(image: Path, disk: str, name: str, *, boot: bool = False) -> list[str]:
    """In JSON, no character of a path means anything to QEMU."""
    file = {"driver": "host_device" if image.is_block_device() else "file", "filename": str(image.absolute())}
    devices = [device.format(name) for device in DISKS[disk]]
    devices[-1] += f",id={name}-disk" + (",bootindex=0" if boot else "")
    node = json.dumps({"node-name": name, "driver": "raw", "file": file}, ensure_ascii=False)
    return ["-blockdev", node, *(word for device in devices for word in ("-device", device))]
