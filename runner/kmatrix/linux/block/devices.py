"""Stretches of the image as block devices."""

import contextlib
import fcntl
import os
import struct
import zlib
from collections.abc import Iterator

from kmatrix.formats.blob import Blob
from kmatrix.linux import sysfs

_LOOP_SET_FD, _LOOP_CLR_FD, _LOOP_SET_STATUS64 = 0x4C00, 0x4C01, 0x4C04
_LOOP_SET_DIRECT_IO, _LOOP_SET_BLOCK_SIZE, _LOOP_CTL_GET_FREE = 0x4C08, 0x4C09, 0x4C82
_LOOP_INFO64 = struct.Struct("=24xQQ192x")  # only the offset and the size limit are set
_READ_AT_ONCE = 1 << 20


def partition(disk: str, blob: Blob) -> str | None:
    """The partition of `disk` that is just this stretch, if the kernel knows one."""
    number = os.stat(disk).st_rdev
    for child in sysfs.children(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}"):
        start, size = (512 * int(sysfs.read(f"{child}/{name}") or 0) for name in ("start", "size"))
        if (start, size) == (blob.offset, blob.size):
            return f"/dev/{os.path.basename(child)}"
    return None


@contextlib.contextmanager
def loop(disk: str, blob: Blob, writable: bool) -> Iterator[tuple[str, bool]]:
    """A loop device that cannot reach outside `blob`, and whether it bypasses the disk's page cache."""
    mode = "r+b" if writable else "rb"
    with open("/dev/loop-control", "rb") as control:
        path = f"/dev/loop{fcntl.ioctl(control, _LOOP_CTL_GET_FREE)}"
    with open(path, mode, buffering=0) as device:
        with open(disk, mode, buffering=0) as backing:
            fcntl.ioctl(device, _LOOP_SET_FD, backing.fileno())
        try:
            fcntl.ioctl(device, _LOOP_SET_STATUS64, _LOOP_INFO64.pack(blob.offset, blob.size))
            direct = False
            if writable:
                with contextlib.suppress(OSError):  # from 4.14 on; a disk with 4 KiB sectors needs it
                    fcntl.ioctl(device, _LOOP_SET_BLOCK_SIZE, 4096)
                with contextlib.suppress(OSError):
                    fcntl.ioctl(device, _LOOP_SET_DIRECT_IO, 1)
                    direct = True
            yield path, direct
        finally:
            with contextlib.suppress(OSError):
                fcntl.ioctl(device, _LOOP_CLR_FD)


def attached_loops() -> set[str]:
    folders = sysfs.children("/sys/block", "loop")
    return {f"/dev/{os.path.basename(folder)}" for folder in folders if sysfs.exists(f"{folder}/loop")}


def detach(path: str) -> None:
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as device:
        fcntl.ioctl(device, _LOOP_CLR_FD)


def is_whole(disk: str, blob: Blob) -> bool:
    """Whether the stretch has its checksum. None of it stays in the page cache."""
    crc, end = 0, blob.offset + blob.size
    buffer = memoryview(bytearray(_READ_AT_ONCE))
    with open(disk, "rb", buffering=0) as file:
        at = file.seek(blob.offset)
        while at < end and (count := file.readinto(buffer[: end - at])):
            crc, at = zlib.crc32(buffer[:count], crc), at + count
            os.posix_fadvise(file.fileno(), at - count, count, os.POSIX_FADV_DONTNEED)
        # Once more for the whole, since large pages and what was read ahead cross those bounds.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return at == end and crc == blob.crc32
