"""One workload on the installed system: a command on that system itself, or in its pack beside it."""

import contextlib
import functools
import os

from kmatrix.agent.machines.installed.state import STORE
from kmatrix.agent.workloads import system, traces
from kmatrix.agent.workloads.run import Place, in_a_child, run_workload, settle
from kmatrix.agent.workloads.steps import Sampler, Surroundings, memory_shortage, run_steps
from kmatrix.formats.plan import Plan
from kmatrix.formats.workloads import FILES, Result, Workload
from kmatrix.linux import libc, programs, sysfs

_IN_MEMORY = "/run/kmatrix-work"
_NEW_MOUNTS, _NEW_HOST_NAME, _NEW_IPC = 0x20000, 0x4000000, 0x8000000
_MS_SLAVE = 1 << 19


def files_of(private: str, workload: Workload) -> str:
    return f"{private}/files/{workload.name}"


def run(workload: Workload, plan: Plan, private: str, sampler: Sampler | None = None) -> Result:
    """In a process of its own, which takes its namespaces with it when it ends."""
    place = _in_its_pack if workload.pack else _on_the_system
    return in_a_child(workload, lambda: place(workload, plan, private, sampler))


def remove(folder: str) -> None:
    """What a workload has mounted in it is only unmounted."""
    real = os.path.realpath(sysfs.real(folder))
    for point, _ in reversed(traces.mounts_below(real)):
        with contextlib.suppress(OSError):
            libc.call("umount2", point, libc.MNT_DETACH)
    if traces.mounts_below(real):
        raise OSError(f"something is still mounted in {folder}")
    if complaint := programs.run("rm", "-rf", "--one-file-system", real):
        raise OSError(complaint)


def _on_the_system(workload: Workload, plan: Plan, private: str, sampler: Sampler | None) -> Result:
    if shortage := memory_shortage(workload):
        return Result(workload.name, error=shortage)
    work, user = f"{private}/work" if workload.scratch else _IN_MEMORY, system.user(workload)
    remove(work)  # a reset may have left it
    os.mkdir(work)
    try:
        if not workload.scratch:
            size, inodes = system.tmpfs_limits(workload.memory)
            libc.mount("tmpfs", work, "tmpfs", 0, f"size={size},nr_inodes={inodes}")
        os.chown(work, user.uid, user.gid)
        os.chmod(work, 0o755)
        surroundings = Surroundings(
            work,
            files_of(private, workload),
            f"{_file_system(work)} on disk" if workload.scratch else "tmpfs in memory",
            functools.partial(settle, workload),
            user=user,
            pin=plan.settings.pin,
            in_memory=() if workload.scratch else (work,),
        )
        return run_steps(workload, surroundings, sampler)
    finally:
        remove(work)


def _file_system(path: str) -> str:
    real = os.path.realpath(path)
    above = [
        (point, kind) for point, kind in traces.mounts_below("") if real.startswith(f"{point.rstrip('/')}/")
    ]
    return max(reversed(above), key=lambda mount: len(mount[0]))[1]


def _in_its_pack(workload: Workload, plan: Plan, private: str, sampler: Sampler | None) -> Result:
    """As in an image, but on the machine's network. The folders that an image's agent makes at the top of
    its root go into a stand-in, which shows all of the real one."""
    top = _IN_MEMORY
    os.makedirs(top, exist_ok=True)
    libc.call("unshare", _NEW_MOUNTS | _NEW_HOST_NAME | _NEW_IPC)
    libc.mount("", "/", flags=libc.MS_REC | _MS_SLAVE)
    libc.mount("tmpfs", top, "tmpfs")
    shown = {path: path for name in os.listdir("/") if (path := f"/{name}") not in (FILES, system.PRIVATE)}
    shown[f"{FILES}/{workload.name}"] = files_of(private, workload)
    for path, source in shown.items():
        if os.path.islink(source):
            os.symlink(os.readlink(source), top + path)
        elif os.path.isdir(source):
            os.makedirs(top + path)
            libc.mount(source, top + path, flags=libc.MS_BIND | libc.MS_REC)
    os.chroot(top)
    os.chdir("/")
    return run_workload(workload, Place(STORE, plan.scratch, plan.settings.pin, shared=True), sampler)
