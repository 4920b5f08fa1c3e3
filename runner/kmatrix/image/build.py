"""A matrix, made into one bootable image."""

import functools
import itertools
import os
import tempfile
from dataclasses import replace
from pathlib import Path

from kmatrix import __version__
from kmatrix.formats import words
from kmatrix.formats.journal import frame
from kmatrix.formats.launch import lacking
from kmatrix.formats.plan import Boot, Cell, Plan, Stamp
from kmatrix.formats.room import journal_size
from kmatrix.host.console import say
from kmatrix.host.errors import blame
from kmatrix.image import cells, grub
from kmatrix.image.cmdline import cell_cmdline, launcher_cmdline
from kmatrix.image.disk import Disk
from kmatrix.image.initrds import Initrds
from kmatrix.image.output import new_image
from kmatrix.initramfs.custom import custom_rootfs
from kmatrix.initramfs.debian import debian_rootfs
from kmatrix.initramfs.microcode import Microcode, early_microcode
from kmatrix.initramfs.modules import check_names
from kmatrix.kernels.config import read_config
from kmatrix.kernels.kernel import Kernel
from kmatrix.kernels.obtain import obtain
from kmatrix.kernels.ready_made import ready_made
from kmatrix.packs.pack import compression_for, squashed
from kmatrix.packs.prepare import gather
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
            cells.check_can_sweep("the launcher", _config(launcher), launcher=True)
        gathered = [gather(spec) for spec in matrix.workloads]
        kernels = obtain(matrix)
        launcher = launcher or next(
            kernels[cell.name] for cell in matrix.cells if cell.kernel == matrix.launcher
        )
        check_names(matrix.settings.modules, [launcher, *kernels.values()])
        cells.check_can_sweep("the launcher", _config(launcher), launcher=True)
        stamp = Stamp(os.urandom(6).hex(), matrix.settings)
        for needs, kernel in itertools.product(gathered, kernels.values()):
            needs.check_kernel(kernel.release, _config(kernel))
        configs = {kernel.release: _config(kernel) for kernel in kernels.values()}
        compression = compression_for(configs) if any(p.root for p in gathered) else ""
        initrds = Initrds(rootfs, {p.workload.name: p.files for p in gathered if p.files}, stamp)

        cmdline = launcher_cmdline(stamp.id, stamp.settings)
        initrd = b"".join(initrds.parts(launcher, _config(launcher)))
        fat = grub.boot_partition(Path(folder), launcher.image, initrd, cmdline, stamp.settings.console)
        disk = Disk(file, fat)

        def store(kernel: Kernel, early: Microcode | None = None) -> Boot:
            config = _config(kernel)
            parts = [*([early.cpio] if early else []), *initrds.parts(kernel, config)]
            lacks = lacking(config, modular=bool(kernel.modules))
            return Boot(disk.add(kernel.image), tuple(map(disk.add, parts)), "", lacks=lacks)

        planned = []
        for cell in matrix.cells:
            kernel, early = kernels[cell.name], microcode.get(cell.variant.microcode)
            described = _cell(matrix, cell, kernel, store(kernel, early), stamp)
            planned.append(replace(described, microcode=early.revisions if early else {}))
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


def _cell(matrix: model.Matrix, cell: model.Cell, kernel: Kernel, boot: Boot, stamp: Stamp) -> Cell:
    config, variant = _config(kernel), cell.variant
    cells.check_can_sweep(cell.name, config)
    with blame(cell.name):
        parameters = switches.parameters_for(variant, matrix.table, config, kernel.cmdline)
    return Cell(
        kernel=cell.kernel.name,
        variant=variant.name,
        info=cells.kernel_info(kernel, config, switches.symbols(matrix.table), compiled=bool(cell.build)),
        boot=replace(boot, cmdline=cell_cmdline(cell.name, parameters, stamp.id, stamp.settings)),
        parameters=parameters,
        wishes=variant.wishes,
        sysctls=variant.sysctls,
        watchdogs=cells.watchdogs(kernel, config),
        five_level=cells.five_level(kernel),
    )


def _config(kernel: Kernel) -> dict[str, str] | None:
    return _read_once(kernel.config) if kernel.config else None


_read_once = functools.cache(read_config)
