"""A plan and its files, laid out as one bootable image."""

import tempfile
from dataclasses import replace
from pathlib import Path

from kmatrix.formats.blob import Blob
from kmatrix.formats.journal import frame, journal_size
from kmatrix.formats.plan import BootFiles, Plan, Stamp
from kmatrix.formats.text import words
from kmatrix.host.console import say
from kmatrix.image import grub
from kmatrix.image.disk import Disk
from kmatrix.image.initrds import Initrds
from kmatrix.image.output import new_image
from kmatrix.image.resolve import ResolvedPlan, resolve
from kmatrix.image.secure import shim
from kmatrix.image.secure.signed import SignedKernels
from kmatrix.initramfs.custom import custom_rootfs
from kmatrix.initramfs.debian import debian_rootfs
from kmatrix.initramfs.microcode import Microcode
from kmatrix.kernels import signing
from kmatrix.kernels.kernel import Kernel
from kmatrix.plan.model import Matrix


def build_image(
    matrix: Matrix,
    path: Path,
    *,
    cpio: Path | None = None,
    force: bool = False,
    secure_boot: bool = False,
    pair: signing.KeyPair | None = None,
) -> None:
    """With `secure_boot`, `pair` signs what Debian has not."""
    with new_image(path, force=force) as file, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # These are quick to fail, and the kernels may take hours.
        signed = SignedKernels(matrix, pair, folder) if secure_boot else None
        rootfs = custom_rootfs(cpio) if cpio else debian_rootfs()
        boot_code = grub.boot_code(folder)
        uefi = shim.programs() if signed else grub.uefi_files(folder)
        if signed:
            resolved = signed.apply(resolve(matrix, rootfs, signed.check_configurations, all_signed=True))
        else:
            resolved = resolve(matrix, rootfs)
        plan, launcher = resolved.plan, resolved.launcher
        assert plan.launcher
        files = {parts.workload.name: parts.files for parts in resolved.workloads if parts.files}
        initrds = Initrds(rootfs, files, Stamp(plan.id, plan.settings))
        initrd = b"".join(initrds.parts(launcher))
        cmdline, console = plan.launcher.cmdline, plan.settings.console
        if signed:
            to_enrol = pair if plan.certificate else None
            uefi = {**uefi, **shim.configuration(folder, launcher.image, cmdline, console, to_enrol)}
        fat = grub.boot_partition(folder, launcher.image, initrd, cmdline, console, uefi)
        disk = Disk(file, fat)
        plan = _store(resolved, initrds, disk)
        room = journal_size(plan.workloads, plan.rounds * len(plan.cells))
        disk.finish(boot_code, frame(plan), room, plan.scratch)
    content = f"{words.counted(len(plan.cells), 'cell')}, {words.counted(plan.rounds, 'round')}"
    say(f"Built {path} ({words.size(path.stat().st_size)}): {content}")
    if pair and plan.certificate:
        say(f"Under Secure Boot it first shows how to enrol your key ({pair.name}), whose fingerprint is")
        say(f"  {pair.fingerprint}")
    elif pair:
        say("Debian has signed all of it, so your key was not used and nothing has to be enrolled.")


def _store(resolved: ResolvedPlan, initrds: Initrds, disk: Disk) -> Plan:
    """Put every file on the disk, and return the plan with their offsets."""
    plan = resolved.plan
    stored: dict[tuple[Path, Path | None, bytes], tuple[Blob, tuple[Blob, ...], str]] = {}

    def placed(boot: BootFiles, kernel: Kernel, microcode: Microcode | None = None) -> BootFiles:
        # Many cells share a kernel, which is then not read again.
        early = microcode.cpio if microcode else b""
        if (key := (kernel.image, kernel.modules, early)) not in stored:
            parts = [*([early] if early else []), *initrds.parts(kernel)]
            signer = signing.signer(kernel.image.read_bytes())
            stored[key] = disk.add(kernel.image), tuple(map(disk.add, parts)), signer
        image, initrd, signer = stored[key]
        return replace(boot, kernel=image, initrd=initrd, signer=boot.signer or signer)

    cells = tuple(
        replace(cell, boot=placed(cell.boot, resolved.kernels[cell.name], resolved.microcode.get(cell.name)))
        for cell in plan.cells
    )
    workloads = tuple(parts.stored(resolved.compression, disk.add) for parts in resolved.workloads)
    scratch = max((workload.scratch for workload in plan.workloads), default=0)
    return replace(
        plan,
        cells=cells,
        workloads=workloads,
        launcher=plan.launcher and placed(plan.launcher, resolved.launcher),
        scratch=disk.reserve(scratch) if scratch else None,
    )
