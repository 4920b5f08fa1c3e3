"""Handing a kernel from the image to kexec-tools."""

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


def load(disk: int, boot: BootFiles, parameters: str, call: KexecCall, first: bytes = b"") -> None:
    """`first` goes before the parts of the initrd."""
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
