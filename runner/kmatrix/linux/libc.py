"""The system calls that Python's `os` lacks."""

import ctypes
import fcntl
import os
import struct

MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC = 1, 32, 4096, 16384
MNT_DETACH = 2
PR_SET_CHILD_SUBREAPER = 36
IPC_RMID = 0
AF_NETLINK, SOCK_RAW = 16, 3

_FLOCK = struct.Struct("hhqqi4x")  # type, whence, start, length, process
_library = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: str | int) -> int:
    """Raises OSError, which names the call."""
    converted = (os.fsencode(a) if isinstance(a, str) else ctypes.c_long(a) for a in arguments)
    result: int = getattr(_library, function)(*converted)
    if result < 0:
        number = ctypes.get_errno()
        words = [function, *(a for a in arguments if a and isinstance(a, str))]
        raise OSError(number, f"{' '.join(words)}: {os.strerror(number)}")
    return result


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    # Old kernels' cgroup2 takes an empty string for an unknown option.
    call("mount", source, target, kind, flags, options or 0)


def is_locked(descriptor: int, kind: int) -> bool:
    """Whether a lock on any part of the file stands in the way of an F_RDLCK or an F_WRLCK."""
    query = _FLOCK.pack(kind, os.SEEK_SET, 0, 0, 0)
    return bool(_FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, query))[0] != fcntl.F_UNLCK)
