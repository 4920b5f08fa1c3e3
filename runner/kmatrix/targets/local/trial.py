"""A workload on the present kernel, in the system that a sweep gives it: no root, and nothing changed."""

import contextlib
import os
import shutil
import tempfile
import time
from pathlib import Path

from kmatrix.agent.workloads import container, system
from kmatrix.agent.workloads.steps import memory_shortage
from kmatrix.agent.workloads.trial import OWN_FILES, SOURCE, Trial, main
from kmatrix.formats.encoding import codec
from kmatrix.formats.workloads import WORK, Result
from kmatrix.host import cache, process
from kmatrix.host.console import say, size
from kmatrix.host.errors import Failure
from kmatrix.host.files import PACKAGE
from kmatrix.initramfs import debian
from kmatrix.initramfs.programs import check_programs
from kmatrix.packs.prepare import gather
from kmatrix.plan.workloads import WorkloadSpec
from kmatrix.results import durations
from kmatrix.targets.local import bubblewrap

_SMALLER = "Use --quick, or smaller parameters with --set."
_INITRAMFS = f"{system.PRIVATE}/initramfs"
_AGENT = f"{system.PRIVATE}/agent"


def try_workload(spec: WorkloadSpec) -> Result:
    if shortage := memory_shortage(spec.workload):
        raise Failure(f"{spec.name} cannot run here: {shortage}", _SMALLER)
    with contextlib.ExitStack() as undo:
        work, storage = _scratch(spec, undo) if spec.workload.scratch else (None, "tmpfs in memory")
        bubblewrap.check()
        parts = gather(spec)
        parts.check_kernel(os.uname().release)
        check_programs(parts, debian.debian_rootfs())
        initramfs = debian.unpacked_rootfs()
        source = parts.root or initramfs
        if parts.workload.image:
            layout = container.layout(str(source), parts.workload)
        else:
            layout = system.layout(str(source), holds_files=bool(parts.root and not parts.files))
        read_only = {path: source / path[1:] for path in layout.read_only}
        read_only |= {SOURCE: source, _INITRAMFS: initramfs, f"{_AGENT}/{PACKAGE.name}": PACKAGE}
        if parts.files:
            read_only[OWN_FILES] = parts.files
        if parts.tools:
            read_only[container.TOOLS] = parts.tools
        writable = {path: work / str(n) for n, path in enumerate(layout.on_disk or [WORK])} if work else {}
        for folder in writable.values():
            folder.mkdir()
        user, one_user = system.user(parts.workload), not bubblewrap.can_map_users()
        # Servers start as root, and give their files and workers to a user of their own.
        pretend = one_user and not user.uid and bool(spec.table.debian or spec.image)
        notes = {"users": "without root, a change of user or owner is only pretended"} if pretend else {}
        owners = {path: system.Owner(*owner) for path, owner in parts.owners.items()}
        trial = Trial(parts.workload, layout, owners, one_user, storage, notes)
        sandbox = bubblewrap.Sandbox(
            read_only,
            writable,
            0 if work else spec.space,
            user if one_user else None,
            pretend,
        )
        start = f"import sys; sys.path.append({_AGENT!r}); from {main.__module__} import main; main()"
        say(f"Running {spec.name} on {os.uname().release}")
        command = [*debian.python_in(_INITRAMFS), "-X", "utf8", "-c", start]
        began = time.monotonic()
        result = codec.decode(Result, sandbox.run(command, codec.encode(trial)))
        if not result.error:
            durations.remember_try(spec.workload, time.monotonic() - began)
        if result.kept:
            say("try keeps no files. A sweep would keep those that are listed.")
        return result


def _scratch(spec: WorkloadSpec, undo: contextlib.ExitStack) -> tuple[Path, str]:
    """A working folder in the cache, and a description of its storage."""
    parent = cache.root() / "try"
    parent.mkdir(parents=True, exist_ok=True)
    if (free := shutil.disk_usage(parent).free) < spec.space:
        raise Failure(f"{spec.name} needs {size(spec.space)} in {parent}, which has {size(free)}", _SMALLER)
    work = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="kmatrix-", dir=parent)))
    kind = process.output(["findmnt", "--noheadings", "--output=FSTYPE", "--target", work]).split()[-1]
    storage = f"{kind} {'in memory' if kind == 'tmpfs' else 'on disk'}"
    return work, storage + " (only file data is evicted here)" * (spec.workload.cache == "cold")
