"""Telling how a kernel or an archive is compressed."""

# Each compression that Kbuild or Buildroot offers, by its first bytes.
_UNPACKERS = {
    b"\x1f\x8b": "gzip",
    b"BZh": "bzip2",
    b"\xfd7zXZ\0": "xz",
    b"\x5d\0\0": "xz",
    b"\x02\x21\x4c\x18": "lz4",
    b"\x04\x22\x4d\x18": "lz4",
    b"\x89LZO": "lzop",
    b"\x28\xb5\x2f\xfd": "zstd",
}


def unpacker(data: bytes) -> str | None:
    """The program that unpacks what starts thus, given `-dc`."""
    return next((name for magic, name in _UNPACKERS.items() if data.startswith(magic)), None)
