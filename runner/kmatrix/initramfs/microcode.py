"""Microcode for a kernel to load early, and the revisions by which a boot proves that it did."""

import shutil
import struct
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from kmatrix.host import cache, debian
from kmatrix.host.errors import BadInput
from kmatrix.initramfs import archive
from kmatrix.plan.kernel_spec import DebianPackage, debian_package

_AMD_MAGIC = b"DMA\0"
_INTEL_HEADER = struct.Struct("<9I12x")
_HINT = "Give Intel's binary updates or AMD's containers, as in a distribution's microcode package."


@dataclass(frozen=True)
class Microcode:
    """`cpio` has to come first in an initrd, uncompressed. `revisions` are by CPU signature."""

    cpio: bytes
    revisions: dict[str, tuple[int, ...]]


def early_microcode(source: str) -> Microcode:
    """`source` is `debian:[SUITE/]PACKAGE`, a .deb, an update file, or a folder of such files."""
    vendors: dict[str, bytes] = {}
    revisions: dict[str, set[int]] = {}
    for path in _files(source):
        data = path.read_bytes()
        vendor, parse = ("AuthenticAMD", _amd) if data.startswith(_AMD_MAGIC) else ("GenuineIntel", _intel)
        try:
            updates = list(parse(data))
        except (struct.error, ValueError):
            raise BadInput(f"microcode: {path} is damaged, or is no microcode update", _HINT) from None
        vendors[vendor] = vendors.get(vendor, b"") + data
        for signature, revision in updates:
            revisions.setdefault(f"{signature:x}", set()).add(revision)
    if not revisions:
        raise BadInput(f"microcode: {source} holds no updates", _HINT)
    with tempfile.TemporaryDirectory() as root:
        folder = Path(root, "kernel/x86/microcode")
        folder.mkdir(parents=True)
        for vendor, data in vendors.items():
            (folder / f"{vendor}.bin").write_bytes(data)
        return Microcode(archive.pack(Path(root)), {cpu: tuple(sorted(r)) for cpu, r in revisions.items()})


def _files(source: str) -> list[Path]:
    path = Path(source)
    match debian_package(source):
        case DebianPackage(suite, name):
            packages = debian.archive(suite or debian.DEFAULT_SUITE)
            path = packages.download(packages.package(name))
    if path.suffix == ".deb":
        deb = path
        path = (
            cache.cached("initramfs", {"microcode": cache.file_digest(deb)}, lambda e: _unpack(deb, e))
            / "ucode"
        )
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    return [f for f in files if f.is_file() and f.suffix != ".asc" and not f.name.startswith(("README", "."))]


def _unpack(deb: Path, entry: Path) -> None:
    debian.unpack(deb, entry / "root")
    (entry / "ucode").mkdir()
    for file in list((entry / "root").glob("**/firmware/*-ucode/*")):
        file.rename(entry / "ucode" / file.name)
    shutil.rmtree(entry / "root")


def _intel(data: bytes) -> Iterator[tuple[int, int]]:
    offset = 0
    while offset < len(data):
        version, revision, _, signature, _, loader, _, size, total = _INTEL_HEADER.unpack_from(data, offset)
        size, total = (size, total) if size else (2000, 2048)
        if (version, loader) != (1, 1) or total < size + _INTEL_HEADER.size or offset + total > len(data):
            raise ValueError
        yield signature, revision
        # After the data there may be a table of further CPUs: 20 bytes, then 12 for each.
        extended = data[offset + _INTEL_HEADER.size + size : offset + total]
        yield from ((other, revision) for (other,) in struct.iter_unpack("<I8x", extended[20:]))
        offset += total


def _amd(data: bytes) -> Iterator[tuple[int, int]]:
    offset = 0
    signatures: list[tuple[int, int]] = []
    while offset < len(data):
        if data.startswith(_AMD_MAGIC, offset):
            offset += len(_AMD_MAGIC)
        kind, size = struct.unpack_from("<II", data, offset)
        section = data[offset + 8 : offset + 8 + size]
        if kind > 1 or len(section) != size:
            raise ValueError
        if kind == 0:
            signatures = list(struct.iter_unpack("<I8xH2x", section))
        else:
            revision, processor = struct.unpack_from("<4xI16xH", section)
            yield from ((signature, revision) for signature, equal in signatures if equal == processor)
        offset += 8 + size
