"""The header of an EFI program, such as a kernel with CONFIG_EFI_STUB or a unified kernel image."""

import struct

# The fifth data directory of the optional header says where the signatures start, and how long they are.
_ENTRY_AT, _ENTRY = 168, struct.Struct("<II")


def header(program: bytes) -> int | None:
    """Where it starts. None for any other kind of file."""
    at = int.from_bytes(program[0x3C:0x40], "little")
    whole = len(program) >= at + _ENTRY_AT + _ENTRY.size
    return at if whole and program[:2] == b"MZ" and program[at : at + 4] == b"PE\0\0" else None


def signatures(program: bytes) -> slice | None:
    """Where they lie, if there are any."""
    if (at := header(program)) is None:
        return None
    start, size = _ENTRY.unpack_from(program, at + _ENTRY_AT)
    return slice(start, start + size) if size else None


def without_signatures(program: bytes) -> bytes:
    if (at := header(program)) is None or not (where := signatures(program)):
        return program
    entry = at + _ENTRY_AT
    return program[:entry] + bytes(_ENTRY.size) + program[entry + _ENTRY.size :].removesuffix(program[where])
