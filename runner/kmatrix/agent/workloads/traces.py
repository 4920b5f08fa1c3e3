"""What a workload can leave in the kernel, beyond its own tmpfs. Each block puts one kind back as it was."""

import contextlib
import os
import stat
import struct
from collections.abc import Iterator

from kmatrix.agent.workloads.system import HOST_NAME
from kmatrix.linux import libc, sysfs
from kmatrix.linux.block import devices

_NAMES = ("/proc/sys/kernel/hostname", "/proc/sys/kernel/domainname")
_SPARE_INODES = 4096
_RTM_DELQDISC, _NLM_F_REQUEST, _LOOPBACK = 37, 1, 1
_TC_H_ROOT, _TC_H_INGRESS = 0xFFFFFFFF, 0xFFFFFFF1


@contextlib.contextmanager
def host_name() -> Iterator[None]:
    """A name that the kernel or the matrix gives is kept."""
    names = {path: sysfs.read(path) for path in _NAMES}
    if names[_NAMES[0]] in ("", "(none)"):
        sysfs.write(_NAMES[0], HOST_NAME)
    try:
        yield
    finally:
        for path, name in names.items():
            sysfs.write(path, f"{name}\n")


@contextlib.contextmanager
def ipc(root: str) -> Iterator[None]:
    """The agent has no System V objects and no message queues, so all are the workload's."""
    try:
        yield
    finally:
        for kind in ("shm", "msg", "sem"):
            for line in sysfs.read(f"/proc/sysvipc/{kind}").splitlines()[1:]:
                with contextlib.suppress(OSError):
                    # Each call has the command second or third, and IPC_RMID is 0.
                    libc.call(f"{kind}ctl", int(line.split()[1]), libc.IPC_RMID, libc.IPC_RMID, 0)
        for queue in sysfs.children(f"{root}/dev/mqueue"):
            with contextlib.suppress(OSError):
                os.unlink(queue)


@contextlib.contextmanager
def cgroups(root: str) -> Iterator[None]:
    """Groups and enabled controllers outlive the mount of their hierarchy."""
    try:
        yield
    finally:
        for point, kind in mounts_below(root):
            if kind in ("cgroup", "cgroup2"):
                for group, _, _ in list(os.walk(point, topdown=False))[:-1]:
                    sysfs.write(f"{point}/cgroup.procs", str(os.getpid()))  # in case that we were moved
                    with contextlib.suppress(OSError):
                        os.rmdir(group)
                for controller in sysfs.read(control := f"{point}/cgroup.subtree_control").split():
                    sysfs.write(control, f"-{controller}")


@contextlib.contextmanager
def queueing_disciplines() -> Iterator[None]:
    """Loopback has none of its own, and one such as netem would slow every workload that follows."""
    try:
        yield
    finally:
        # The socket module would ask more of the initramfs's Python.
        with (
            contextlib.suppress(OSError),
            open(libc.call("socket", libc.AF_NETLINK, libc.SOCK_RAW, 0), "wb", buffering=0) as kernel,
        ):
            for parent in (_TC_H_ROOT, _TC_H_INGRESS):
                request = struct.pack("=4xiIII", _LOOPBACK, 0, parent, 0)
                header = struct.pack("=IHH8x", 16 + len(request), _RTM_DELQDISC, _NLM_F_REQUEST)
                kernel.write(header + request)


@contextlib.contextmanager
def loop_devices() -> Iterator[None]:
    """One that stays attached would keep its file, and so the whole tmpfs, in memory."""
    before = devices.attached_loops()
    try:
        yield
    finally:
        for path in devices.attached_loops() - before:
            devices.detach(path)


@contextlib.contextmanager
def device_files() -> Iterator[None]:
    """There is one devtmpfs, which the workload shares so that it sees devices come and go."""
    before = dict(_walk("/dev"))
    links = {path: os.readlink(path) for path, status in before.items() if stat.S_ISLNK(status.st_mode)}
    limits = f"size=1m,nr_inodes={2 * len(before) + _SPARE_INODES}"
    with contextlib.suppress(OSError):  # files there take memory like those in any tmpfs
        libc.mount("", "/dev", flags=libc.MS_REMOUNT, options=limits)
    try:
        yield
    finally:
        for point in ("/dev", "/proc", "/sys"):
            if os.statvfs(point).f_flag & os.ST_RDONLY:
                libc.mount("", point, flags=libc.MS_REMOUNT)
        after = dict(_walk("/dev"))
        for path, status in sorted(after.items(), reverse=True):
            old = before.get(path)
            if not (_identity(status) == _identity(old) if old else _is_the_kernels(path, status)):
                with contextlib.suppress(OSError):
                    (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(path)
                    del after[path]
        for path, status in before.items():
            if path not in after or after[path].st_ctime_ns != status.st_ctime_ns:
                with contextlib.suppress(OSError):
                    _restore(path, status, links.get(path), missing=path not in after)


def mounts_below(root: str) -> list[tuple[str, str]]:
    """Each mount point, and the type of its file system."""
    lines = (line.split(" ") for line in sysfs.read("/proc/self/mounts").split("\n") if line)
    mounts = ((sysfs.unescaped(point), kind) for _, point, kind, *_ in lines)
    return [(point, kind) for point, kind in mounts if f"{point}/".startswith(f"{root}/")]


def _walk(path: str) -> Iterator[tuple[str, os.stat_result]]:
    yield path, (status := os.lstat(path))
    if stat.S_ISDIR(status.st_mode):
        for child in sysfs.children(path):
            with contextlib.suppress(FileNotFoundError):  # a device may go at any time
                yield from _walk(child)


def _identity(status: os.stat_result) -> tuple[int, ...]:
    kind = stat.S_IFMT(status.st_mode)
    return kind, status.st_rdev, status.st_ctime_ns if kind == stat.S_IFLNK else 0


def _is_the_kernels(path: str, status: os.stat_result) -> bool:
    """Whether this is the file of a device that exists, under the name that the kernel gives it."""
    kind = {stat.S_IFBLK: "block", stat.S_IFCHR: "char"}.get(stat.S_IFMT(status.st_mode))
    event = sysfs.read(f"/sys/dev/{kind}/{os.major(status.st_rdev)}:{os.minor(status.st_rdev)}/uevent")
    return f"DEVNAME={path.removeprefix('/dev/')}" in event.splitlines()


def _restore(path: str, status: os.stat_result, link: str | None, *, missing: bool) -> None:
    if link:
        os.symlink(link, path)
        return
    if missing and stat.S_ISDIR(status.st_mode):
        os.mkdir(path)
    elif missing and _is_the_kernels(path, status):
        os.mknod(path, status.st_mode, status.st_rdev)
    os.chown(path, status.st_uid, status.st_gid)
    os.chmod(path, stat.S_IMODE(status.st_mode))
