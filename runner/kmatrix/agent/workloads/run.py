"""One workload in a sweep: its pack mounted, its working folder made afresh, and all of it undone after."""

import contextlib
import os
import subprocess
from dataclasses import dataclass

from kmatrix.agent.workloads import devices
from kmatrix.agent.workloads.steps import NOBODY, Site, Stop, memory_shortage, run_steps
from kmatrix.formats.blob import Blob
from kmatrix.formats.workloads import FILES, WORK, Result, Workload

_PACK = "/pack"
# Pinned, so that every kernel since 3.x gets the same file system whatever mke2fs would choose.
_EXT4_FEATURES = (
    "none,has_journal,ext_attr,dir_index,filetype,extent,flex_bg,sparse_super,large_file,huge_file,"
    "uninit_bg,dir_nlink,extra_isize"
)


@dataclass(frozen=True)
class Place:
    """`disk` is a block device that holds the image from its first byte, `scratch` a stretch of it."""

    disk: str
    scratch: Blob | None = None
    pin: tuple[int, ...] = ()


def run_workload(workload: Workload, place: Place) -> Result:
    """Never raises for a fault of the workload: the result's `error` tells of it."""
    if shortage := memory_shortage(workload):
        return Result(workload.name, error=shortage)
    try:
        with contextlib.ExitStack() as undo:
            return run_steps(workload, _site(workload, place, undo))
    except (Stop, OSError, subprocess.SubprocessError) as error:
        return Result(workload.name, error=f"its place could not be made ready: {error}"[:1000])


def _call(*arguments: str) -> None:
    done = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True, timeout=1800)
    if done.returncode:
        raise Stop(f"{' '.join(arguments)}: {done.stderr.decode(errors='replace').strip()}")


def _site(workload: Workload, place: Place, undo: contextlib.ExitStack) -> Site:
    mounted: list[str] = []

    def mount(source: str, target: str, *options: str) -> None:
        os.makedirs(target, exist_ok=True)
        _call("mount", *options, source, target)
        mounted.append(target)

    def unmount() -> None:
        if mounted:  # lazily, in case that a process would not die
            subprocess.run(["umount", "-l", *reversed(mounted)], capture_output=True)

    loops = undo.enter_context(contextlib.ExitStack())
    undo.callback(unmount)
    root, files = _PACK if workload.pack else "", f"{FILES}/{workload.name}"
    if workload.pack:
        device, _ = loops.enter_context(devices.loop(place.disk, workload.pack, writable=False))
        mount(device, root, "-t", "squashfs", "-o", "ro")
        for folder in ("/proc", "/sys", "/dev"):
            mount(folder, root + folder, "-o", "bind")
        if os.path.isdir(files):
            mount(FILES, root + FILES, "-o", "bind")
    # Fresh ones, so that what a workload leaves there takes no memory from the next.
    for folder in ("/tmp", "/dev/shm"):
        mount("tmpfs", root + folder, "-t", "tmpfs", "-o", "size=90%,nr_inodes=0,mode=1777")
    os.mkdir(root + WORK)
    storage = "tmpfs in memory"
    if workload.scratch:
        device, storage = _scratch(workload, place, loops)
        # Nothing is left to initialise in the background, where it would write during a measurement.
        mount(device, root + WORK, "-t", "ext4", "-o", "noinit_itable")
    uid = NOBODY if workload.user == "nobody" else 0
    os.chown(root + WORK, uid, uid)

    def settle() -> None:
        os.sync()
        if workload.cache == "cold":
            with open("/proc/sys/vm/drop_caches", "w") as file:
                file.write("3")

    return Site(WORK, files, storage, settle, root or "/", uid=uid, pin=place.pin)


def _scratch(workload: Workload, place: Place, loops: contextlib.ExitStack) -> tuple[str, str]:
    """A device with a new, empty ext4 on it, and its description."""
    if not place.scratch or place.scratch.size < workload.scratch:
        raise Stop(f"it needs a scratch area of {workload.scratch / 1e6:.0f} MB, which the image lacks")
    storage = "ext4 on disk"
    if not (device := devices.partition(place.disk, place.scratch)):
        device, direct = loops.enter_context(devices.loop(place.disk, place.scratch, writable=True))
        storage += f" through a {'direct' if direct else 'buffered'} loop device"
    layout = ("-b", "4096", "-I", "256", "-i", "8192", "-m", "0", "-O", _EXT4_FEATURES)
    extended = ("-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1")
    size = str(workload.scratch // 4096)
    _call("chroot", _PACK, "/sbin/mke2fs", "-q", "-F", "-t", "ext4", *layout, *extended, device, size)
    return device, storage
