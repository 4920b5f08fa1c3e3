import struct

import pytest

from kmatrix.host.errors import BadInput
from kmatrix.initramfs.microcode import early_microcode


def intel(signature, revision, *others):
    table = (
        struct.pack("<I16x", len(others)) + b"".join(struct.pack("<I8x", o) for o in others)
        if others
        else b""
    )
    return struct.pack("<9I12x", 1, revision, 0, signature, 0, 1, 1, 16, 64 + len(table)) + bytes(16) + table


def amd(signature, revision):
    table, patch = struct.pack("<I8xH2x16x", signature, 0x8310), struct.pack("<4xI16xH38x", revision, 0x8310)
    return b"DMA\0" + struct.pack("<II", 0, len(table)) + table + struct.pack("<II", 1, len(patch)) + patch


def test_revisions_of_both_vendors_are_read_from_a_folder(tmp_path):
    (tmp_path / "06-3c-03").write_bytes(intel(0x306C3, 0x28) + intel(0x90672, 0x3A, 0x90675))
    (tmp_path / "fam17h.bin").write_bytes(amd(0x830F10, 0x830107C))
    (tmp_path / "fam17h.bin.asc").write_text("a signature")
    found = early_microcode(str(tmp_path))
    assert found.revisions == {"306c3": (0x28,), "90672": (0x3A,), "90675": (0x3A,), "830f10": (0x830107C,)}
    assert b"kernel/x86/microcode/GenuineIntel.bin" in found.cpio
    assert b"kernel/x86/microcode/AuthenticAMD.bin" in found.cpio


@pytest.mark.parametrize(
    "content", [b"/* a text file of hexadecimal words */" * 9, intel(1, 1)[:-1], amd(1, 1)[:-1]]
)
def test_anything_else_is_refused_by_name(tmp_path, content):
    (tmp_path / "update").write_bytes(content)
    with pytest.raises(BadInput, match="update is damaged, or is no microcode"):
        early_microcode(str(tmp_path / "update"))
