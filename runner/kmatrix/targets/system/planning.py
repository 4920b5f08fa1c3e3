"""From a matrix to the plan for this system, and the files that the agent will need."""

import itertools
import re
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from kmatrix.agent.machines.installed.parts import PANIC_WAIT
from kmatrix.agent.machines.installed.state import PARAMETER, STORE, Software
from kmatrix.agent.machines.installed.workloads import files_of
from kmatrix.formats.plan import Cell, Plan
from kmatrix.formats.records import Facts
from kmatrix.host import cache
from kmatrix.host.errors import BadInput
from kmatrix.image.cmdline import LIMIT
from kmatrix.image.disk import Store
from kmatrix.image.resolve import bare_plan
from kmatrix.kernels import code
from kmatrix.linux import sysfs
from kmatrix.mitigations import cmdline
from kmatrix.mitigations.table import Mitigations
from kmatrix.packs.prepare import Parts, gather
from kmatrix.plan import parameters
from kmatrix.plan.cells import check_code
from kmatrix.plan.kernel_spec import KernelSpec
from kmatrix.plan.model import Matrix
from kmatrix.plan.workloads import WorkloadSpec
from kmatrix.targets.launch.units import on_host
from kmatrix.targets.system import services
from kmatrix.targets.system.kernels import BootedKernel

# With panic=, initramfs-tools reboots where it would open a shell. The two after it ask that of dracut.
_OURS = (
    f"panic={PANIC_WAIT}",
    "rd.shell=0",
    "rd.emergency=reboot",
    "oops=panic",
    "watchdog.stop_on_reboot=0",
    # A management controller that counts on through a panic's reset would also reset the usual kernel.
    "ipmi_watchdog.panic_wdt_timeout=1",
)
_FOR_THE_LOADER = ("initrd", "initrdmem")
# These differ between two machines that are set up alike.
_NAMES_A_DEVICE = re.compile(r"UUID|^(BOOT_IMAGE|root|resume|ip|BOOTIF|initrd)=|^rd\.")


def split_command_line(running: Facts) -> tuple[list[str], str]:
    """The kernel's words, and the rest, which is for init and has to stay last."""
    words = cmdline.split(running.cmdline)
    own = list(itertools.takewhile("--".__ne__, words))
    return own, " ".join(words[len(own) :])


def on_mitigations(words: Sequence[str], table: Mitigations) -> list[str]:
    keys = {"mitigations"}.union(*(row.keys for row in table.values()))
    return [word for word in words if cmdline.key(word) in keys]


def make_plan(
    matrix: Matrix,
    kernels: Mapping[KernelSpec, BootedKernel],
    running: Facts,
    software: Software,
    plan_id: str,
) -> Plan:
    """It lacks what `gather_workloads` and `store` add."""
    check_code(matrix, {spec: code.in_image(booted.kernel.image) for spec, booted in kernels.items()})
    by_cell = {cell.name: kernels[cell.kernel].kernel for cell in matrix.cells}
    plan = bare_plan(matrix, by_cell, [spec.workload for spec in matrix.workloads], plan_id)
    inherited, _ = split_command_line(running)
    # An image's cells go without these, but the installed system may need its init= or its console=.
    replaced = {*_FOR_THE_LOADER, *map(cmdline.key, _OURS)}
    kept = [word for word in inherited if parameters.reserved(word) and cmdline.key(word) not in replaced]
    plain = set(inherited) - set(on_mitigations(inherited, matrix.table))

    def booted(number: int, cell: Cell) -> Cell:
        given = (
            word.replace(running.release, cell.info.release) if word.startswith("BOOT_IMAGE=") else word
            for word in cell.parameters
        )
        early = [services.sysctl_parameter(number)] * bool(cell.sysctls)
        line = " ".join([*given, *kept, *early, *_OURS, f"{PARAMETER}={plan_id}"])
        if len(line.encode()) > LIMIT:
            raise BadInput(f"the command line of {cell.name} has over {LIMIT} bytes", "Shorten its cmdline.")
        own = tuple(word for word in cell.parameters if word not in plain)
        return replace(cell, boot=replace(cell.boot, cmdline=line), parameters=own)

    # By these, a report keeps apart the sweeps of systems that differ.
    name = re.search(r'^PRETTY_NAME="?([^"\n]*)', sysfs.read("/etc/os-release"), re.MULTILINE)
    origin = {
        "name": f"the installed {name[1] if name else 'system'}",
        "packages": cache.key(software.packages)[:12],
        "boot parameters": cache.key({"": [w for w in inherited if not _NAMES_A_DEVICE.search(w)]})[:12],
    }
    cells = tuple(itertools.starmap(booted, enumerate(plan.cells)))
    return replace(plan, cells=cells, rootfs=origin, installed=True)


def in_a_pack(spec: WorkloadSpec) -> bool:
    """Any other workload is a command on the system itself, whatever its files and its storage."""
    return bool(spec.table.debian or spec.table.python or spec.image)


@dataclass(frozen=True)
class Built:
    """Workloads that another machine has gathered, and whose packs have this `compression`."""

    workloads: Sequence[Parts]
    compression: str


def gather_workloads(matrix: Matrix) -> list[Parts]:
    return [gather(spec, loose=not in_a_pack(spec)) for spec in matrix.workloads]


def store(
    plan: Plan,
    kernels: Mapping[str, BootedKernel],
    workloads: Sequence[Parts],
    compression: str,
    private: str,
) -> Plan:
    """Copy all that the sweep needs, since an upgrade or the cache's pruning could take it away.

    `kernels` are by name. Returns the plan with the offsets in the store.
    """
    for parts in workloads:
        if parts.files:
            shutil.copytree(parts.files, on_host(files_of(private, parts.workload)), symlinks=True)
    on_host(STORE).touch(0o600)
    with on_host(STORE).open("wb") as file:
        blobs = Store(file)
        placed = {name: [blobs.add(part) for part in booted.contents()] for name, booted in kernels.items()}
        stored = tuple(parts.stored(compression, blobs.add) for parts in workloads)
        size = max((workload.scratch for workload in stored if workload.pack), default=0)
        if scratch := blobs.reserve(size) if size else None:
            file.truncate(scratch.offset + scratch.size)
    cells = tuple(
        replace(
            cell, boot=replace(cell.boot, kernel=placed[cell.kernel][0], initrd=(placed[cell.kernel][1],))
        )
        for cell in plan.cells
    )
    return replace(plan, cells=cells, workloads=stored, scratch=scratch)
