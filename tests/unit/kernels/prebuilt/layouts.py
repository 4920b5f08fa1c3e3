"""Miniature packages and unified images, as other distributions lay them out."""

import io
import struct
import subprocess
import tarfile
from pathlib import Path

from kmatrix.formats.encoding import cpio
from kmatrix.kernels.prebuilt.ready_made import ready_made
from kmatrix.plan.kernel_spec import KernelTable, kernel_spec
from tests.unit.kernels.fake_linux.scripts.kbuild import bzimage

RELEASE = "6.8.5-301.fc40.x86_64"
VERSION = "#1 SMP PREEMPT_DYNAMIC Thu Apr 11 20:00:10 UTC 2024"
CONFIG = b"CONFIG_FOUND=y\n"
BARE = bzimage(f"{RELEASE} (mockbuild@builder) {VERSION}", b"")
EMBEDDING = bzimage(f"{RELEASE} (linux@builder) {VERSION}", CONFIG)


def load(folder, binary, **table):
    return ready_made(kernel_spec("k", KernelTable(binary=binary, **table), folder))


def compressed(program, data):
    return subprocess.check_output([*program.split(), "-c"], input=data)


def archive(files):
    """A cpio archive. Here and below, a value is a file's bytes, or the Path that a link leads to."""
    return cpio.archive(
        cpio.member(name, 0o120777, bytes(value), inode=n)
        if isinstance(value, Path)
        else cpio.member(name, 0o100600, value, inode=n)
        for n, (name, value) in enumerate(files.items(), 1)
    )


def rpm(path, files, program="zstd"):
    """Its lead, two headers without entries, and its files."""
    lead, header = b"\xed\xab\xee\xdb\3\0".ljust(96, b"\0"), b"\x8e\xad\xe8\1".ljust(16, b"\0")
    path.write_bytes(lead + header * 2 + compressed(program, archive(files)))
    return path.name


def tar(files):
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as packed:
        for name, value in files.items():
            info = tarfile.TarInfo(name)
            if isinstance(value, Path):
                info.type, info.linkname = tarfile.SYMTYPE, str(value)
                packed.addfile(info)
            else:
                info.size = len(value)
                packed.addfile(info, io.BytesIO(value))
    return data.getvalue()


def arch(path, files):
    path.write_bytes(compressed("zstd", tar({".PKGINFO": b"pkgname = linux\n", **files})))
    return path.name


def deb(path, files):
    members = {"debian-binary": b"2.0\n", "control.tar": tar({"./control": b""}), "data.tar": tar(files)}
    parts = (
        f"{name:16}{0:<12}{0:<6}{0:<6}{644:<8}{len(data):<10}`\n".encode() + data
        for name, data in members.items()
    )
    path.write_bytes(b"!<arch>\n" + b"".join(parts))
    return path.name


def uki(*sections, roomy=False):
    """A `roomy` one claims more memory for each section than it fills, as ukify does for the kernel."""
    head = b"MZ".ljust(0x3C, b"\0") + struct.pack("<I4s2xH12xH242x", 0x40, b"PE\0\0", len(sections), 240)
    body = b""
    for name, content in sections:
        stored = content + bytes(-len(content) % 512)
        size = len(content) + roomy * 4096
        head += struct.pack("<8sI4xII16x", name.encode(), size, len(stored), 1024 + len(body))
        body += stored
    return head.ljust(1024, b"\0") + body
