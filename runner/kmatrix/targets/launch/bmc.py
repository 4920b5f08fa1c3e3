"""The watchdog of a server's management controller, which alone keeps counting through the host's kexec."""

import ctypes
import fcntl
import select
import struct
from pathlib import Path

_SEND, _RECEIVE = 0x8028690D, 0xC030690B
_REQUEST, _RESPONSE = struct.Struct("PIlBBHP"), struct.Struct("iPIlBBHP")
_CONTROLLER = struct.pack("ihBx", 0x0C, 0x0F, 0)
_APPLICATION, _START, _SET, _GET = 0x06, 0x22, 0x24, 0x25
_FOR_THE_SYSTEM, _RUNNING, _HARD_RESET = 0x04, 0x40, 0x01


def running(device: Path) -> bool | None:
    """None if there is no such watchdog."""
    try:
        return bool(_ask(device, _GET)[0] & _RUNNING)
    except OSError:
        return None


def set_timer(device: Path, seconds: int) -> None:
    """0 stops it."""
    action = _HARD_RESET if seconds else 0
    _ask(device, _SET, struct.pack("<BBBBH", _FOR_THE_SYSTEM, action, 0, 0, seconds * 10))
    if seconds:
        _ask(device, _START)


def _ask(device: Path, command: int, data: bytes = b"") -> bytes:
    address = ctypes.create_string_buffer(_CONTROLLER, 40)
    message = ctypes.create_string_buffer(data, 64)
    to, body = ctypes.addressof(address), ctypes.addressof(message)
    with device.open("r+b", buffering=0) as file:
        fcntl.ioctl(
            file, _SEND, _REQUEST.pack(to, len(_CONTROLLER), 1, _APPLICATION, command, len(data), body)
        )
        select.select([file], [], [], 15)
        fcntl.ioctl(file, _RECEIVE, _RESPONSE.pack(0, to, len(address), 0, 0, 0, len(message), body))
    if code := message.raw[0]:
        raise OSError(f"the management controller answered {code:#x} to the watchdog command {command:#x}")
    return message.raw[1:]
