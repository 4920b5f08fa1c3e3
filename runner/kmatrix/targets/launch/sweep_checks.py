"""Whether this sweep can be run on this host, with no firmware at hand."""

import os
import re
import tempfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from kmatrix.agent import verify
from kmatrix.formats.blob import Blob
from kmatrix.formats.journal import Journal
from kmatrix.formats.plan import Cell, KernelInfo, memory_shortage
from kmatrix.formats.progress import Position
from kmatrix.formats.records import Facts
from kmatrix.host.errors import BadInput, Failure
from kmatrix.kernels.prebuilt.bzimage import read_header
from kmatrix.linux import kexec, sysfs
from kmatrix.linux.modules.drivers import DRIVERS
from kmatrix.targets.launch import host_checks
from kmatrix.targets.launch.order import Limits
from kmatrix.targets.launch.storage.backing import Backing
from kmatrix.targets.launch.storage.stack import Storage
from kmatrix.targets.launch.system import HostSystem

_REBUILD = "Build the image again, or move it off the array. `kmatrix collect` saves the results that it has."
_FIRST_SOUND_CANDIDATE = 4
# The first `Plan.agent` that joins an image from several devices, and sweeps under lockdown.
_AGENT_OF_PARTS = _AGENT_OF_LOCKDOWN = 2


def cells_to_boot(position: Position) -> list[Cell]:
    return [cell for at, cell in enumerate(position.plan.cells) if at not in position.progress.set_aside]


def check_reach(position: Position, where: Storage) -> None:
    launcher = position.plan.launcher
    if not launcher:
        raise BadInput("the image has no launcher", "Build it again.")
    plan, place = position.plan, f"the image, {where.describe()}"
    named = {module.replace("-", "_") for module in plan.settings.modules}
    if unknown := sorted(where.drivers - set(DRIVERS) - named):
        raise BadInput(
            f"no kernel of the sweep is known to have {unknown[0]}, the driver that leads to {place}",
            f'Add modules = ["{unknown[0]}"] under [machine], see that every kernel has it, and build again.',
        )
    needed = sorted(where.drivers.intersection(DRIVERS))
    if untold := [name for name in needed if DRIVERS[name].since > plan.agent]:
        raise BadInput(
            f"an older kmatrix built the image, and did not note whether its kernels have {untold[0]}, "
            f"which leads to {place}",
            "Build it again.",
        )
    for name, boot in [("the launcher", launcher), *((c.name, c.boot) for c in cells_to_boot(position))]:
        if missing := [driver for driver in needed if driver in boot.lacks]:
            options = ", ".join(f"CONFIG_{DRIVERS[driver].option}" for driver in missing)
            raise BadInput(
                f"{name} could not reach {place}: it lacks {', '.join(missing)}",
                f'Build it with config = "metal" and {options}, or take a distribution\'s kernel.',
            )


def check_cpu(position: Position, running: Facts) -> None:
    """What the host's own kernel has done to the CPU comes back with every reset."""
    if shortage := memory_shortage(position.plan, running.memory):
        raise Failure(shortage)
    hwp = sysfs.exists(f"{sysfs.CPU}/intel_pstate/hwp_dynamic_boost")
    for cell in cells_to_boot(position):
        revisions = cell.microcode.get(running.cpu_signature, ())
        if revisions and max(revisions) < int(running.microcode or "0", 16):
            raise BadInput(
                f"{cell.name} asks for microcode {max(revisions):#x}, and the host runs {running.microcode}",
                "Microcode cannot go back. If the host's system loads it, boot that with dis_ucode_ldr.",
            )
        if hwp and verify.shuns_hwp(cell):
            raise BadInput(
                f"{cell.name} would inherit hardware-managed P-states from the host's kernel",
                "Boot the host with intel_pstate=no_hwp.",
            )


def check_resets(position: Position, limits: Limits) -> None:
    """A reset leads into the host's system, from where only a resume goes on."""
    if limits.rehearsal:
        return
    cells, between = cells_to_boot(position), position.remaining - 1
    if position.plan.settings.reset == "always" and limits.resumes < between:
        raise BadInput("the matrix asks for a reset before every boot", f"Add --resume {between}, or more.")
    if between and not limits.resumes and any(cell.microcode != cells[0].microcode for cell in cells):
        hint = f"Add --resume N, which {between} is enough for."
        raise BadInput("the cells differ in microcode, which only a reset takes back", hint)


def check_guarded(position: Position, seen: list[str]) -> None:
    anyway = "If you can reset the machine from outside, add --without-watchdog."
    if not seen:
        hint = "Its driver may only be unloaded: try `modprobe -a ipmi_si ipmi_devintf iTCO_wdt sp5100_tco`."
        raise Failure("no watchdog is to be seen, so a hung kernel would stay hung", f"{hint} {anyway}")
    for cell in cells_to_boot(position):
        if set(seen).isdisjoint(cell.watchdogs):
            raise BadInput(f"{cell.name} is not known to have a driver for the watchdog {seen[0]}", anyway)


def read_whole(journal: Journal, blob: Blob) -> bytes:
    data = os.pread(journal.descriptor, blob.size, blob.offset)
    if zlib.crc32(data) != blob.crc32:
        raise BadInput("a kernel or an initramfs in the image is damaged", "Copy the image again.")
    return data


def check_signed(system: HostSystem, journal: Journal, position: Position) -> None:
    """A kernel that is locked down starts only signed ones. Under Secure Boot so do those that follow it."""
    plan, everywhere = journal.plan, host_checks.secure_boot()
    if not kexec.locked_down():
        return
    if everywhere and plan.agent < _AGENT_OF_LOCKDOWN:
        cause = (
            "Secure Boot locks each kernel down, and an older kmatrix built the image, which stops at that"
        )
        raise BadInput(cause, "Build it again. `kmatrix collect` saves the results that it has.")
    assert plan.launcher
    cells = [(cell.name, cell.boot) for cell in cells_to_boot(position)] if everywhere else []
    tried = set()
    for name, boot in [("the launcher", plan.launcher), *cells]:
        if not boot.signer and plan.agent >= _AGENT_OF_LOCKDOWN:
            raise BadInput(
                f"the host is locked down, and the kernel of {name} is not signed",
                "Take the distribution's kernels, or build with `--secure-boot --sign KEY CERT` and enrol "
                "the certificate with `mokutil --import`.",
            )
        if boot.signer not in tried and not system.trusts(read_whole(journal, boot.kernel)):
            raise BadInput(
                f"the host is locked down, and does not trust {boot.signer or 'the key'}, "
                f"which signed {name}",
                "Enrol that certificate with `mokutil --import`, and reboot. Or take this host's own kernel, "
                'with binary = "host", and name it as the matrix\'s `launcher`.',
            )
        tried.add(boot.signer)


def check_old_image(journal: Journal, position: Position, devices: Sequence[Backing]) -> None:
    """`devices` are those that hold the image."""
    where = devices[0]
    if devices[1:] and journal.plan.agent < _AGENT_OF_PARTS:
        names = " and ".join(f"/dev/{device.name}" for device in devices)
        raise BadInput(
            f"an older kmatrix built the image, which has to lie on one physical volume, and is on {names}",
            "Build it again. `kmatrix collect` saves the results that it has.",
        )
    # Where `Plan.agent` is 0, each kernel of the image assembles the host's array.
    if journal.plan.agent or not where.array:
        return
    cause = f"an older kmatrix built the image, whose kernels assemble /dev/{where.name}"
    if where.lockless:
        raise BadInput(f"{cause} and cannot do that with its lockless bitmap", _REBUILD)
    has_block_size = any(member.block_size for member in where.members.values())
    kernels = {"the launcher": _launcher(journal)} | {c.name: c.info for c in cells_to_boot(position)}
    for name, kernel in kernels.items():
        if has_block_size and version_of(kernel) < (6, 19):
            flaw = "cannot read the superblocks, which Linux 6.19 or later wrote"
        elif not has_block_size and may_store_block_size(kernel):
            flaw = "may change the superblocks so that Linux 6.18 and older reject every member"
        else:
            continue
        raise BadInput(f"{cause}, and {name} ({kernel.release}) {flaw}", _REBUILD)


def may_store_block_size(kernel: KernelInfo) -> bool:
    """Linux does so in any array from commit 62ed1b582246 until a4166f1c4893, which is in 6.19-rc4.

    Before 6.19-rc1 such a tree calls itself 6.18.0, or a candidate for that.
    """
    version, candidate = (
        version_of(kernel),
        re.search(r"(?<![a-z])rc(\d+)", f"{kernel.release} {kernel.version}"),
    )
    if version == (6, 18, 0):
        released = "package" in kernel.origin or kernel.origin.get("source", "").startswith("kernel.org:")
        return not released
    if version == (6, 19, 0):
        return candidate is not None and int(candidate[1]) < _FIRST_SOUND_CANDIDATE
    return not version


def version_of(kernel: KernelInfo) -> tuple[int, ...]:
    found = re.match(r"(\d+)\.(\d+)(?:\.(\d+))?", kernel.release)
    return tuple(map(int, found.groups("0"))) if found else ()


def _launcher(journal: Journal) -> KernelInfo:
    """The plan describes only the cells' kernels."""
    assert journal.plan.launcher
    blob = journal.plan.launcher.kernel
    if same := next((cell for cell in journal.plan.cells if cell.boot.kernel == blob), None):
        return same.info
    with tempfile.NamedTemporaryFile() as file:
        file.write(os.pread(journal.descriptor, blob.size, blob.offset))
        file.flush()
        try:
            header = read_header(Path(file.name))
        except BadInput:
            raise BadInput("the image's launcher is damaged", "Copy the image again.") from None
    return KernelInfo(header.release, header.version)
