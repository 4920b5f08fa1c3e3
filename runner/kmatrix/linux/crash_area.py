"""The piece of RAM in which a cell's ramoops keeps its last messages across a reset.

It lies above where boot loaders put a kernel, and clear of the holes that common firmware leaves at 160
and 512 MiB. The launcher checks the firmware's memory map before it lets any kernel write there.
"""

import struct

ADDRESS = 192 << 20
_ZONE = 64 << 10
SIZE = 2 * _ZONE  # the dump of a panic, then a copy of the console
RESERVATION = f"memmap={SIZE >> 10}K${ADDRESS:#x}"
PARAMETERS = (
    RESERVATION,
    "pstore.compress=none",
    f"ramoops.mem_address={ADDRESS:#x}",
    f"ramoops.mem_size={SIZE:#x}",
    f"ramoops.record_size={_ZONE:#x}",
    f"ramoops.console_size={_ZONE:#x}",
    "ramoops.ftrace_size=0",
    "ramoops.pmsg_size=0",
)
_HEADER = struct.Struct("<4sII")  # signature, where the ring starts, how much of it is used


def messages(area: bytes) -> str:
    """The dump if there is one, else the console."""
    for offset in (0, _ZONE):
        signature, start, used = _HEADER.unpack_from(area, offset)
        ring = area[offset + _HEADER.size : offset + _ZONE][:used]
        if signature == b"DBGC" and ring:
            return (ring[start:] + ring[:start]).decode(errors="replace")
    return ""
