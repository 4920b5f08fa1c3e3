"""A workload on the present kernel: no root, no setting changed and nothing left behind."""

import contextlib
import ctypes
import fcntl
import os
import shutil
import socket
import struct
import tempfile
from pathlib import Path

from kmatrix.agent.workloads.steps import NOBODY, Site, memory_shortage, run_steps
from kmatrix.formats.workloads import FILES, WORK, Result
from kmatrix.host import cache, process, programs
from kmatrix.host.console import say, size
from kmatrix.host.errors import Failure
from kmatrix.packs.prepare import Parts, gather
from kmatrix.plan.workloads import WorkloadSpec

_NEW_NAMESPACES = 0x10000000 | 0x00020000 | 0x08000000 | 0x40000000  # user, mount, IPC, network
_MS_RDONLY, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_PRIVATE = 1, 32, 4096, 16384, 1 << 18
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_SMALLER = "Use --quick, or smaller parameters with --set."
_libc = ctypes.CDLL(None, use_errno=True)


def try_workload(spec: WorkloadSpec) -> Result:
    """With a pack, this process moves into namespaces of its own for good: call it last."""
    if shortage := memory_shortage(spec.workload):
        raise Failure(f"{spec.name} cannot run here: {shortage}", _SMALLER)
    parts = gather(spec)
    parts.check_kernel(os.uname().release)
    workload = parts.workload
    with contextlib.ExitStack() as undo:
        work, storage = None, "tmpfs in memory"
        if workload.scratch or not parts.root:
            parent = cache.root() / "try" if workload.scratch else Path("/dev/shm")
            parent.mkdir(exist_ok=True)
            free, needed = shutil.disk_usage(parent).free, spec.space
            if free < needed:
                raise Failure(
                    f"{spec.name} needs {size(needed)} in {parent}, which has {size(free)}", _SMALLER
                )
            work = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="kmatrix-", dir=parent)))
            kind = process.output(["findmnt", "--noheadings", "--output=FSTYPE", "--target", work]).split()[
                -1
            ]
            storage = f"{kind} {'in memory' if kind == 'tmpfs' else 'on disk'}"
        if workload.cache == "cold":
            storage += " (only file data is evicted here)"

        def settle() -> None:
            if work and workload.scratch:
                _settle(work, workload.cache == "cold")

        if parts.root:
            _enter(parts, parts.root, work)
            site = Site(WORK, f"{FILES}/{spec.name}", storage, settle, str(parts.root))
        else:
            assert work
            # A copy, which the workload cannot spoil for the cache and which any user can reach.
            files = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="kmatrix-")))
            if parts.files:
                shutil.copytree(parts.files, files, dirs_exist_ok=True)
            uid = NOBODY if workload.user == "nobody" and os.geteuid() == 0 else None
            if uid:
                os.chown(work, uid, uid)
            site = Site(str(work), str(files), storage, settle, path=programs.search_path(), uid=uid)
        say(f"Running {spec.name} on {os.uname().release}")
        return run_steps(workload, site)


def _settle(work: Path, cold: bool) -> None:
    """What a sweep does with sync and drop_caches, but for this folder alone."""
    folder = os.open(work, os.O_RDONLY)
    _libc.syncfs(folder)
    os.close(folder)
    for path in work.rglob("*") if cold else ():
        if path.is_file() and not path.is_symlink():
            with contextlib.suppress(OSError), path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _check(status: int) -> None:
    if status:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _mount(source: str | Path, target: str | Path, flags: int, kind: bytes = b"", data: bytes = b"") -> None:
    _check(_libc.mount(os.fsencode(source), os.fsencode(target), kind, ctypes.c_ulong(flags), data))


def _read_only(source: Path, target: str | Path) -> None:
    _mount(source, target, _MS_BIND)
    # A user namespace may not lift these, and statvfs numbers them as mount does.
    locked = os.statvfs(target).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    _mount("", target, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | locked)


def _enter(parts: Parts, root: Path, work: Path | None) -> None:
    """Lay `root` out as a sweep does, with mounts and a loopback that only this process tree sees."""
    inside = NOBODY if parts.workload.user == "nobody" else 0
    maps = {
        "setgroups": "deny",
        "uid_map": f"{inside} {os.geteuid()} 1",
        "gid_map": f"{inside} {os.getegid()} 1",
    }
    try:
        _check(_libc.unshare(_NEW_NAMESPACES))
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)
        _mount("", "/", _MS_REC | _MS_PRIVATE)
    except OSError as error:
        raise Failure(
            f"trying a pack needs a user namespace, which this host refuses: {error.strerror}",
            "Ubuntu 24.04 and containers restrict them. Run it as root outside a container, or in a sweep.",
        ) from None
    _read_only(root, root)
    for folder in ("/proc", "/sys", "/dev"):
        _mount(folder, f"{root}{folder}", _MS_BIND | _MS_REC)
    for folder in ("/tmp", "/dev/shm", *([FILES] if parts.files else [])):
        _mount("tmpfs", f"{root}{folder}", 0, b"tmpfs", b"size=90%,mode=1777")
    os.mkdir(f"{root}{WORK}")
    if work:
        _mount(work, f"{root}{WORK}", _MS_BIND)
    if parts.files:
        os.mkdir(files := f"{root}{FILES}/{parts.workload.name}")
        _read_only(parts.files, files)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
