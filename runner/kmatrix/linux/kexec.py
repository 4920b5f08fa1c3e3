"""Whether this kernel can start another, and handing it one."""

import ctypes
import os
import zlib
from collections.abc import Iterable

from kmatrix.formats.blob import Blob
from kmatrix.formats.plan import BootFiles
from kmatrix.formats.records import KexecCall
from kmatrix.linux import programs, sysfs
from kmatrix.linux.errors import Refused

_FLAGS = {"kexec_file_load": ["--kexec-file-syscall"], "kexec_load": ["--kexec-syscall", "--no-checks"]}
_KERNEL, _INITRD = "/next-kernel", "/next-initrd"
_KEXEC_FILE_LOAD, _UNLOAD = 320, 1


def locked_down() -> bool:
    """It shows only where securityfs is mounted."""
    modes = sysfs.read("/sys/kernel/security/lockdown")
    return bool(modes) and "[none]" not in modes


def obstacle() -> tuple[str, str] | None:
    """Why this kernel would not load an unsigned one, and what to do about it."""
    if locked_down():
        return "the kernel is locked down, which bars kexec", "Switch Secure Boot off."
    if sysfs.read("/sys/kernel/kexec_loaded") == sysfs.read("/sys/kernel/kexec/loaded") == "":
        return "the running kernel has no kexec", "Boot the distribution's own kernel."
    if sysfs.read("/proc/sys/kernel/kexec_load_disabled") == "1":
        return "kexec is switched off", "Remove the sysctl kernel.kexec_load_disabled, and reboot."
    return None


def load(disk: int, boot: BootFiles, parameters: str, call: KexecCall, first: bytes = b"") -> None:
    """From the image, through kexec-tools. `first` goes before the parts of the initrd."""
    try:
        _copy(disk, [boot.kernel], _KERNEL)
        _copy(disk, boot.initrd, _INITRD, first)
    except OSError as error:
        raise Refused(f"cannot copy it from the disk: {error.strerror}") from None
    cmdline = f"--command-line={boot.cmdline} {parameters}"
    complaint = programs.run("kexec", *_FLAGS[call], "--load", _KERNEL, f"--initrd={_INITRD}", cmdline)
    os.unlink(_KERNEL)
    os.unlink(_INITRD)
    if complaint:
        raise Refused(complaint)


def load_bytes(kernel: bytes, initrd: bytes, cmdline: str) -> None:
    """By the system call itself, for a host that has no kexec-tools."""
    with open(os.memfd_create("kernel"), "wb") as first, open(os.memfd_create("initrd"), "wb") as second:
        for file, data in ((first, kernel), (second, initrd)):
            file.write(data)
            file.flush()
        if error := _kexec_file_load(first.fileno(), second.fileno(), cmdline.encode() + b"\0", 0):
            raise Refused(os.strerror(error))


def unload() -> None:
    _kexec_file_load(-1, -1, b"", _UNLOAD)


def execute() -> Refused:
    """Returns only if the jump did not happen."""
    return Refused(f"kexec would not jump: {programs.run('kexec', '--exec', '--no-ifdown')}")


def acpi_parameters() -> list[str]:
    """On UEFI, a kernel that kexec starts may not find the ACPI tables by itself."""
    tables = dict(line.partition("=")[::2] for line in sysfs.read("/sys/firmware/efi/systab").splitlines())
    address = sysfs.parameters().get("acpi_rsdp") or tables.get("ACPI20") or tables.get("ACPI")
    return [f"acpi_rsdp={address}"] if address else []


def _copy(disk: int, blobs: Iterable[Blob], path: str, first: bytes = b"") -> None:
    with open(path, "wb") as file:
        file.write(first)
        for blob in blobs:
            data = os.pread(disk, blob.size, blob.offset)
            if zlib.crc32(data) != blob.crc32:
                raise Refused(f"the image is damaged in the {blob.size} bytes from {blob.offset} on")
            file.write(data)


def _kexec_file_load(kernel: int, initrd: int, cmdline: bytes, flags: int) -> int:
    """The error number, or 0."""
    numbers = map(ctypes.c_long, (_KEXEC_FILE_LOAD, kernel, initrd, len(cmdline)))
    failed = ctypes.CDLL(None, use_errno=True).syscall(*numbers, cmdline, ctypes.c_long(flags))
    return ctypes.get_errno() if failed else 0
