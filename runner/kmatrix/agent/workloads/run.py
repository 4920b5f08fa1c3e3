"""One workload in a sweep: its system mounted afresh, and all of it undone after."""

import contextlib
import functools
import os
import subprocess
from collections.abc import Callable
from typing import NamedTuple, NoReturn

from kmatrix.agent.workloads import system, traces
from kmatrix.agent.workloads.steps import Sampler, Surroundings, WorkloadFailed, memory_shortage, run_steps
from kmatrix.formats.blob import Blob
from kmatrix.formats.encoding import codec
from kmatrix.formats.workloads import FILES, WORK, Result, Workload
from kmatrix.linux import libc, programs, sysfs
from kmatrix.linux.block import devices

PERF = f"{system.PRIVATE}/perf"
_PACK = f"{system.PRIVATE}/pack"
_SCRATCH = f"{system.PRIVATE}/scratch"
# One tmpfs holds both the root and /dev/shm, so that one limit bounds the two together.
_TMPFS = f"{system.PRIVATE}/tmpfs"
_ROOT, _SHM = f"{_TMPFS}/root", f"{_TMPFS}/shm"
_OPTIONS = {"devpts": "newinstance,gid=5,mode=620,ptmxmode=666"}
# Nothing is left to initialise in the background, where it would write during a measurement.
_EXT4_OPTIONS = "noinit_itable"
# Pinned, so that every kernel since 3.x gets the same file system whatever mke2fs would choose.
_EXT4_FEATURES = (
    "none,has_journal,ext_attr,dir_index,filetype,extent,flex_bg,sparse_super,large_file,huge_file,"
    "uninit_bg,dir_nlink,extra_isize"
)


class Place(NamedTuple):
    """`disk` is a block device that holds the image from its first byte, `scratch` a stretch of it.

    A `shared` machine runs other programs too, whose devices, cgroups and IPC objects are left alone.
    """

    disk: str
    scratch: Blob | None = None
    pin: tuple[int, ...] = ()
    shared: bool = False


def run_workload(workload: Workload, place: Place, sampler: Sampler | None = None) -> Result:
    """Never raises for a fault of the workload: the result's `error` tells of it."""
    if shortage := memory_shortage(workload):
        return Result(workload.name, error=shortage)
    try:
        with contextlib.ExitStack() as undo:
            return run_steps(workload, _surroundings(workload, place, undo), sampler)
    except (WorkloadFailed, OSError, subprocess.SubprocessError) as error:
        return _unready(workload, error)


def in_a_child(workload: Workload, run: Callable[[], Result]) -> Result:
    """What `run` gives in a process of its own. Raises OSError if that dies."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        _as_child(workload, run, writer)
    os.close(writer)
    with open(reader, "rb") as pipe:
        answer = pipe.read()
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        raise OSError(f"the process that ran {workload.name} ended with status {status}")
    return codec.decode(Result, answer)


def _as_child(workload: Workload, run: Callable[[], Result], writer: int) -> NoReturn:
    try:
        try:
            result = run()
        except (OSError, subprocess.SubprocessError) as error:
            result = _unready(workload, error)
        with open(writer, "wb") as pipe:
            pipe.write(codec.encode(result))
    except BaseException:
        import traceback

        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _unready(workload: Workload, error: Exception) -> Result:
    return Result(workload.name, error=f"its place could not be made ready: {error}"[:1000])


_is_whole = functools.cache(devices.is_whole)


def _surroundings(workload: Workload, place: Place, undo: contextlib.ExitStack) -> Surroundings:
    if not all(_is_whole(place.disk, pack) for pack in workload.packs):
        raise WorkloadFailed("its pack is damaged in the image. Build the image again, or write it again")
    loops = undo.enter_context(contextlib.ExitStack())

    def mounted(pack: Blob, target: str) -> str:
        device, _ = loops.enter_context(devices.loop(place.disk, pack, writable=False))
        return _mount(undo, device, target, "squashfs", libc.MS_RDONLY)

    source = mounted(workload.pack, _PACK) if workload.pack else ""
    files = f"{FILES}/{workload.name}"
    if image := workload.image:
        from kmatrix.agent.workloads import container

        parts = container.layout(source, workload)
    else:
        parts = system.layout(source, holds_files=bool(source) and not os.path.isdir(files))
    size, inodes = system.tmpfs_limits(workload.memory)
    _mount(undo, "tmpfs", _TMPFS, "tmpfs", 0, f"size={size},nr_inodes={inodes}")
    _mount_system(source, parts)
    storage = "tmpfs in memory"
    if workload.scratch:
        device, storage = _scratch(workload, place, loops)
    if not place.shared:
        undo.enter_context(traces.host_name())
        undo.enter_context(traces.queueing_disciplines())
        undo.enter_context(traces.loop_devices())
        undo.enter_context(traces.device_files())
    undo.callback(_unmount, _ROOT)
    if not place.shared:
        undo.enter_context(traces.cgroups(_ROOT))
        undo.enter_context(traces.ipc(_ROOT))
    if image and image.tools:
        _bind(mounted(image.tools, container.TOOLS), container.TOOLS)
    if parts.on_disk:
        _format(container.tool("mke2fs"), device, workload.scratch)
        _mount(undo, device, _SCRATCH, "ext4", 0, _EXT4_OPTIONS)
        for number, path in enumerate(parts.on_disk):
            os.mkdir(f"{_SCRATCH}/{number}")
            _bind(f"{_SCRATCH}/{number}", path)
    owners = system.furnish(_ROOT, source, parts, files, workload)
    if workload.scratch and not image:
        _format(("/sbin/mke2fs",), device, workload.scratch)
        libc.mount(device, _ROOT + WORK, "ext4", options=_EXT4_OPTIONS)
    if place.shared:
        owners |= system.write_to_etc(_ROOT, {"resolv.conf": sysfs.read("/etc/resolv.conf")})
    system.hand_over(_ROOT, owners)
    in_memory, settled = (_TMPFS, "/dev"), functools.partial(settle, workload)
    made = Surroundings(
        WORK, files, storage, settled, _ROOT, system.user(workload), place.pin, in_memory, parts.notes
    )
    return container.adapted(made, workload, image) if image else made


def settle(workload: Workload) -> None:
    os.sync()
    if workload.cache == "cold":
        with open("/proc/sys/vm/drop_caches", "w") as file:
            file.write("3")


def mount_pack(undo: contextlib.ExitStack, disk: str, pack: Blob, target: str) -> None:
    """For one that is no workload's."""
    if not _is_whole(disk, pack):
        raise OSError("its pack is damaged in the image. Build the image again, or write it again")
    device, _ = undo.enter_context(devices.loop(disk, pack, writable=False))
    _mount(undo, device, target, "squashfs", libc.MS_RDONLY)


def _mount(
    undo: contextlib.ExitStack, source: str, target: str, kind: str, flags: int, options: str = ""
) -> str:
    os.makedirs(target, exist_ok=True)
    libc.mount(source, target, kind, flags, options)
    undo.callback(_unmount, target)
    return target


def _unmount(target: str) -> None:
    """With all that is mounted below it and over it. Lazily, in case that a process would not die."""
    with contextlib.suppress(OSError):
        while True:
            libc.call("umount2", target, libc.MNT_DETACH)


def _bind(source: str, path: str) -> None:
    if os.path.isdir(source):
        os.makedirs(_ROOT + path, exist_ok=True)
    else:
        os.makedirs(os.path.dirname(_ROOT + path), exist_ok=True)
        os.mknod(_ROOT + path)
    libc.mount(source, _ROOT + path, flags=libc.MS_BIND | libc.MS_REC)


def _mount_system(source: str, parts: system.Layout) -> None:
    os.mkdir(_ROOT)
    os.mkdir(_SHM)
    os.chmod(_SHM, 0o1777)
    _bind(_ROOT, "")
    for path in parts.read_only:
        _bind(source + path, path)
    # A pack is read-only by nature. The initramfs is not, and has a mount of its own in /lib.
    for point, _ in [] if source else traces.mounts_below(_ROOT)[1:]:
        libc.mount("", point, flags=libc.MS_REMOUNT | libc.MS_BIND | libc.MS_RDONLY)
    for path, kind in system.MOUNTS.items():
        if kind in ("proc", "sysfs", "devtmpfs", "shm"):
            _bind(_SHM if kind == "shm" else path, path)
        else:
            with contextlib.suppress(OSError):  # a kernel can be built without it
                os.makedirs(_ROOT + path, exist_ok=True)
                libc.mount(kind, _ROOT + path, kind, options=_OPTIONS.get(kind, ""))


def _scratch(workload: Workload, place: Place, loops: contextlib.ExitStack) -> tuple[str, str]:
    """The device for its working folder, and a description of that."""
    if not place.scratch or place.scratch.size < workload.scratch:
        raise WorkloadFailed(
            f"it needs a scratch area of {workload.scratch / 1e6:.0f} MB, which the image lacks"
        )
    storage = "ext4 on disk"
    if not (device := devices.partition(place.disk, place.scratch)):
        device, direct = loops.enter_context(devices.loop(place.disk, place.scratch, writable=True))
        storage += f" through a {'direct' if direct else 'buffered'} loop device"
    return device, storage


def _format(program: tuple[str, ...], device: str, size: int) -> None:
    layout = ("-b", "4096", "-I", "256", "-i", "8192", "-m", "0", "-O", _EXT4_FEATURES)
    extended = ("-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1")
    mke2fs = (*program, "-q", "-F", "-t", "ext4", *layout, *extended, device, str(size // 4096))
    if complaint := programs.run("chroot", _ROOT, *mke2fs):
        raise WorkloadFailed(f"mke2fs: {complaint}")
