"""A matrix, made into one bootable image."""

import functools
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from kmatrix import __version__
from kmatrix.formats import words
from kmatrix.formats.journal import frame, journal_size
from kmatrix.formats.plan import BootFiles, Cell, Plan, Stamp
from kmatrix.host.console import say
from kmatrix.host.errors import blame
from kmatrix.image import cells, grub, requirements
from kmatrix.image.cmdline import cell_cmdline, launcher_cmdline
from kmatrix.image.disk import Disk
from kmatrix.image.initrds import Initrds
from kmatrix.image.output import new_image
from kmatrix.initramfs.custom import custom_rootfs
from kmatrix.initramfs.debian import debian_rootfs
from kmatrix.initramfs.microcode import Microcode, early_microcode
from kmatrix.initramfs.programs import check_programs
from kmatrix.kernels.config.dotconfig import read_config
from kmatrix.kernels.kernel import Kernel
from kmatrix.kernels.obtain import obtain
from kmatrix.kernels.prebuilt.ready_made import ready_made
from kmatrix.linux.drivers import lacking
from kmatrix.packs.pack import compression_for, squashed
from kmatrix.packs.prepare import Parts, gather
from kmatrix.plan import model, switches


def build_image(matrix: model.Matrix, path: Path, *, cpio: Path | None = None, force: bool = False) -> None:
    with new_image(path, force=force) as file, tempfile.TemporaryDirectory() as folder:
        # All that is quick to fail comes before the kernels, which may take hours.
        rootfs = custom_rootfs(cpio) if cpio else debian_rootfs()
        sources = {cell.variant.microcode for cell in matrix.cells} - {""}
        microcode = {source: early_microcode(source) for source in sources}
        boot_code = grub.boot_code(Path(folder))
        launcher = ready_made(matrix.launcher) if matrix.launcher.ready_made else None
        if launcher:
            _check_launcher(launcher, {cell.name: None for cell in matrix.cells if cell.build})
        gathered = [gather(spec) for spec in matrix.workloads]
        for parts in gathered:
            check_programs(parts, rootfs)
        if matrix.builds:
            specs = dict.fromkeys(cell.kernel for cell in matrix.cells if cell.kernel.ready_made)
            _check_kernels({spec.name: ready_made(spec) for spec in specs}, gathered)
        kernels = obtain(matrix)
        launcher = launcher or next(
            kernels[cell.name] for cell in matrix.cells if cell.kernel == matrix.launcher
        )
        # Cells that differ only at boot have one kernel, which is read, checked and stored once.
        names = {(cell.kernel, cell.build): cell.name for cell in reversed(matrix.cells)}
        distinct = {name: kernels[name] for name in reversed(names.values())}
        _check_launcher(launcher, distinct)
        compression = _check_kernels(distinct, gathered)
        stamp = Stamp(os.urandom(6).hex(), matrix.settings)
        initrds = Initrds(rootfs, {p.workload.name: p.files for p in gathered if p.files}, stamp)

        cmdline = launcher_cmdline(stamp.id, stamp.settings)
        initrd = b"".join(initrds.parts(launcher, _config(launcher)))
        fat = grub.boot_partition(Path(folder), launcher.image, initrd, cmdline, stamp.settings.console)
        disk = Disk(file, fat)

        def store(kernel: Kernel, early: Microcode | None = None) -> BootFiles:
            config = _config(kernel)
            parts = [*([early.cpio] if early else []), *initrds.parts(kernel, config)]
            lacks = lacking(config, modular=bool(kernel.modules))
            return BootFiles(disk.add(kernel.image), tuple(map(disk.add, parts)), "", lacks=lacks)

        planned, shared = [], {}
        for cell in matrix.cells:
            kernel, source = kernels[cell.name], cell.variant.microcode
            if (key := (cell.kernel, cell.build, source)) not in shared:
                early = microcode.get(source)
                described = _kernel_part(matrix, cell, kernel, store(kernel, early))
                shared[key] = replace(described, microcode=early.revisions if early else {})
            planned.append(_with_variant(shared[key], matrix, cell, kernel, stamp))
        workloads = tuple(
            replace(
                p.workload, pack=disk.add(squashed(p.root, p.workload.name, compression)) if p.root else None
            )
            for p in gathered
        )
        scratch = max((workload.scratch for workload in workloads), default=0)
        plan = Plan(
            id=stamp.id,
            seed=matrix.seed,
            rounds=matrix.rounds,
            cells=tuple(planned),
            workloads=workloads,
            rules=switches.rules(matrix.table),
            analysis=matrix.analysis,
            settings=matrix.settings,
            hosts=matrix.hosts,
            quick=matrix.quick,
            launcher=replace(store(launcher), cmdline=cmdline),
            scratch=disk.reserve(scratch) if scratch else None,
            rootfs=rootfs.origin,
            matrix=matrix.text,
            kmatrix=__version__,
            agent=1,
        )
        room = journal_size(workloads, plan.rounds * len(plan.cells))
        disk.finish(boot_code, frame(plan), room, plan.scratch)
    say(f"Built {path} ({words.size(path.stat().st_size)}): {len(planned)} cells, {plan.rounds} rounds")


def _check_launcher(launcher: Kernel, kernels: Mapping[str, Kernel | None]) -> None:
    requirements.check_can_sweep("the launcher", launcher, _config(launcher))
    requirements.check_can_launch(_config(launcher), kernels)


def _check_kernels(kernels: Mapping[str, Kernel], gathered: Sequence[Parts]) -> str:
    """Returns the compression for packs, if there are any."""
    for name, kernel in kernels.items():
        requirements.check_can_sweep(name, kernel, _config(kernel))
        usable = requirements.usable(kernel, _config(kernel))
        for parts in gathered:
            parts.check_kernel(kernel.release, usable)
    if not any(parts.root for parts in gathered):
        return ""
    return compression_for({name: _config(kernel) for name, kernel in kernels.items()})


def _kernel_part(matrix: model.Matrix, cell: model.MatrixCell, kernel: Kernel, boot: BootFiles) -> Cell:
    """What the plan says of a cell that holds for every variant of its kernel."""
    config = _config(kernel)
    return Cell(
        kernel=cell.kernel.name,
        variant="",
        info=cells.kernel_info(kernel, config, switches.symbols(matrix.table), compiled=bool(cell.build)),
        boot=boot,
        watchdogs=cells.watchdogs(kernel, config),
        five_level=cells.five_level(kernel),
    )


def _with_variant(
    shared: Cell, matrix: model.Matrix, cell: model.MatrixCell, kernel: Kernel, stamp: Stamp
) -> Cell:
    variant = cell.variant
    with blame(cell.name):
        parameters = switches.parameters_for(variant, matrix.table, _config(kernel), kernel.cmdline)
    return replace(
        shared,
        variant=variant.name,
        boot=replace(shared.boot, cmdline=cell_cmdline(cell.name, parameters, stamp.id, stamp.settings)),
        parameters=parameters,
        choices=variant.choices,
        sysctls=variant.sysctls,
    )


def _config(kernel: Kernel) -> dict[str, str] | None:
    return _read_once(kernel.config) if kernel.config else None


_read_once = functools.cache(read_config)
