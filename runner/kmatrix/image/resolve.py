"""A matrix and its kernels, made into a plan. Nothing here knows of a disk."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from kmatrix import __version__
from kmatrix.formats.blob import Blob
from kmatrix.formats.plan import BootFiles, Cell, Plan
from kmatrix.formats.workloads import Workload
from kmatrix.host.errors import blame
from kmatrix.image import cells, requirements
from kmatrix.image.cmdline import cell_cmdline, early_console, launcher_cmdline
from kmatrix.initramfs.files import Rootfs
from kmatrix.initramfs.microcode import Microcode, early_microcode
from kmatrix.initramfs.programs import check_programs
from kmatrix.kernels.kernel import Kernel
from kmatrix.kernels.obtain import obtain
from kmatrix.kernels.prebuilt.ready_made import ready_made
from kmatrix.linux.modules.drivers import lacking
from kmatrix.mitigations.options import symbols
from kmatrix.mitigations.table import rules
from kmatrix.packs.pack import Config, compression_for
from kmatrix.packs.prepare import Parts, gather
from kmatrix.plan.cells import parameters_for
from kmatrix.plan.model import Matrix, MatrixCell


@dataclass(frozen=True)
class ResolvedPlan:
    """A plan that is whole but for its disk offsets, and the files that it speaks of.

    `kernels` and `microcode` are by the cell's name. `compression` is one for packs that every kernel reads.
    """

    plan: Plan
    launcher: Kernel
    kernels: Mapping[str, Kernel]
    microcode: Mapping[str, Microcode]
    workloads: Sequence[Parts]
    compression: str


def resolve(
    matrix: Matrix,
    rootfs: Rootfs | None = None,
    check: Callable[[dict[str, Mapping[str, str]]], object] = lambda configs: None,
    *,
    all_signed: bool = False,
) -> ResolvedPlan:
    """`rootfs` is what the workloads will run in, where kmatrix supplies that. `check` is as for `obtain`.

    With `all_signed`, the caller goes on to sign or refuse each kernel that has no signature.
    """
    # All that is quick to fail comes before the kernels, which may take hours.
    early = {source: early_microcode(source) for source in {c.variant.microcode for c in matrix.cells} - {""}}
    microcode = {cell.name: early[cell.variant.microcode] for cell in matrix.cells if cell.variant.microcode}
    launcher = ready_made(matrix.launcher) if matrix.launcher.ready_made else None
    if launcher:
        _check_launcher(launcher, {} if all_signed else {c.name: None for c in matrix.cells if c.build})
    workloads = [gather(spec) for spec in matrix.workloads]
    if rootfs:
        for parts in workloads:
            check_programs(parts, rootfs)
    packed = [parts.workload for parts in workloads if parts.root or parts.perf]
    specs = dict.fromkeys(cell.kernel for cell in matrix.cells if cell.kernel.ready_made and matrix.builds)
    binaries = _check_kernels({spec.name: ready_made(spec) for spec in specs}, workloads)
    compression_for(binaries, packed)

    def before_compiling(configs: dict[str, Mapping[str, str]]) -> None:
        compression_for({**binaries, **configs}, packed)
        check(configs)

    kernels = obtain(matrix, check=before_compiling)
    launcher = launcher or next(kernels[cell.name] for cell in matrix.cells if cell.kernel == matrix.launcher)
    # Cells that differ only at boot have one kernel, which is read and checked once.
    first = {(cell.kernel, cell.build): cell for cell in reversed(matrix.cells)}
    distinct = {c.name: kernels[c.name] for c in matrix.cells if first[c.kernel, c.build] is c}
    _check_launcher(launcher, {} if all_signed else distinct)
    compression = compression_for(_check_kernels(distinct, workloads), packed)

    plan = bare_plan(matrix, kernels, [parts.workload for parts in workloads], os.urandom(6).hex())

    def for_an_image(cell: Cell) -> Cell:
        line = cell_cmdline(cell.name, cell.parameters, plan.id, matrix.settings)
        revisions = microcode[cell.name].revisions if cell.name in microcode else {}
        return replace(cell, boot=replace(cell.boot, cmdline=line), microcode=revisions)

    plan = replace(
        plan,
        cells=tuple(map(for_an_image, plan.cells)),
        launcher=_boot(launcher, launcher_cmdline(plan.id, matrix.settings, matrix.table)),
        launcher_watchdogs=cells.watchdogs(launcher, launcher.options),
        launcher_five_level=cells.five_level(launcher),
        rootfs=rootfs.origin if rootfs else {},
    )
    return ResolvedPlan(plan, launcher, kernels, microcode, workloads, compression)


def bare_plan(
    matrix: Matrix, kernels: Mapping[str, Kernel], workloads: Sequence[Workload], plan_id: str
) -> Plan:
    """What holds on every target: no launcher, and no command lines. `kernels` are by the cell's name."""
    first = {(cell.kernel, cell.build): cell for cell in reversed(matrix.cells)}
    shared = {key: _kernel_part(matrix, cell, kernels[cell.name]) for key, cell in first.items()}

    def planned(cell: MatrixCell) -> Cell:
        common, kernel, variant = shared[cell.kernel, cell.build], kernels[cell.name], cell.variant
        with blame(cell.name):
            parameters = parameters_for(variant, matrix.table, kernel.options, kernel.cmdline)
        return replace(
            common,
            variant=variant.name,
            parameters=parameters,
            choices=variant.choices,
            sysctls=variant.sysctls,
        )

    return Plan(
        id=plan_id,
        seed=matrix.seed,
        rounds=matrix.rounds,
        until=matrix.until,
        budget=matrix.budget,
        cells=tuple(map(planned, matrix.cells)),
        workloads=tuple(workloads),
        rules=rules(matrix.table),
        analysis=matrix.analysis,
        settings=matrix.settings,
        hosts=matrix.hosts,
        quick=matrix.quick,
        early_console=early_console(matrix.settings),
        matrix=matrix.text,
        title=matrix.title,
        kmatrix=__version__,
        agent=2,
    )


def _check_launcher(launcher: Kernel, kernels: Mapping[str, Kernel | None]) -> None:
    requirements.check_can_sweep("the launcher", launcher, launcher.options)
    requirements.check_can_launch(launcher.options, kernels)


def _check_kernels(kernels: Mapping[str, Kernel], workloads: Sequence[Parts]) -> dict[str, Config]:
    """Returns the options that each can really use, by its name."""
    for name, kernel in kernels.items():
        requirements.check_can_sweep(name, kernel, kernel.options)
        for parts in workloads:
            parts.check_kernel(kernel.release)
    return {f"{name} ({k.release})": requirements.usable(k, k.options) for name, k in kernels.items()}


def _kernel_part(matrix: Matrix, cell: MatrixCell, kernel: Kernel) -> Cell:
    """What the plan says of a cell that holds for every variant of its kernel."""
    return Cell(
        kernel=cell.kernel.name,
        variant="",
        info=cells.kernel_info(kernel, kernel.options, symbols(matrix.table), compiled=bool(cell.build)),
        boot=_boot(kernel, ""),
        watchdogs=cells.watchdogs(kernel, kernel.options),
        five_level=cells.five_level(kernel),
    )


def _boot(kernel: Kernel, cmdline: str) -> BootFiles:
    lacks = lacking(requirements.usable(kernel, kernel.options), modular=bool(kernel.modules))
    return BootFiles(Blob(0, 0), (), cmdline, lacks=lacks)
