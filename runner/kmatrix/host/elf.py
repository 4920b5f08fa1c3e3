"""The oldest kernel that a program runs on, which its C library leaves in an ELF note."""

import struct

# Linkers put notes straight after the program headers, so that a whole pack can be read quickly.
HEAD = 4096
_ABI_NOTE = struct.pack("<III4sI", 4, 16, 1, b"GNU", 0)


def oldest_kernel(data: bytes) -> tuple[int, ...]:
    """Empty where it says nothing. The file's first `HEAD` bytes are enough."""
    version = data[:HEAD].partition(_ABI_NOTE)[2][:12]
    return struct.unpack("<III", version) if data.startswith(b"\x7fELF") and len(version) == 12 else ()
