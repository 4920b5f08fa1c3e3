"""Whether the host can leave and come back, and whether this sweep can be run without firmware at hand."""

import itertools
import os
import re
from pathlib import Path

from kmatrix.agent import verify
from kmatrix.formats import words
from kmatrix.formats.plan import Cell, memory_needed
from kmatrix.formats.progress import Position
from kmatrix.formats.records import Facts
from kmatrix.host.errors import BadInput, Failure
from kmatrix.linux import sysfs
from kmatrix.linux.drivers import DRIVERS, WATCHDOGS
from kmatrix.targets.doctor import check_kexec
from kmatrix.targets.launch.layout import Storage, mounts
from kmatrix.targets.launch.limits import Limits
from kmatrix.targets.launch.system import HostSystem

_NOT_ON_A_DISK = ("rootfs", "tmpfs", "ramfs", "overlay", "aufs", "squashfs", "nfs", "nfs4")
_INHERITED, _INHERITED_LIMIT = ("console=", "reboot="), 160
_SYSTEMD_THAT_JUMPS = 246


def check_host(system: HostSystem) -> None:
    def read(path: str) -> str:
        return sysfs.read(str(system.root / path))

    if not (system.root / "run/systemd/system").is_dir() or read("run/systemd/container"):
        raise Failure(
            "launch needs a machine that systemd runs, and not a container, to shut it down cleanly",
            "Run it on the server itself.",
        )
    if not system.is_root():
        raise BadInput("launch needs root, also to check", "Run it with sudo.")
    check_kexec(system.root)
    if read("sys/hypervisor/type") == "xen":
        raise Failure(
            "this machine runs under Xen, where a kexec often does not arrive or loses the disks",
            "Boot the image as the disk of a guest of its own.",
        )
    _check_shutdown(system)
    kind = [mount.kind for mount in mounts(system.root) if mount.point == "/"][-1:]
    if kind and kind[0] in _NOT_ON_A_DISK:
        hint = "Launch from the installed system, not from a rescue system."
        raise Failure(f"the root file system is {kind[0]}, so a reset may not lead back here", hint)
    for uuid in sorted(system.root.glob("sys/block/dm-*/dm/uuid")):
        if sysfs.read(str(uuid)).startswith("CRYPT-LUKS"):
            raise Failure(
                f"{sysfs.read(str(uuid.with_name('name')))} is a LUKS volume, so after a reset the host "
                "may wait for a passphrase that nobody is there to type"
            )


def _check_shutdown(system: HostSystem) -> None:
    """Two kinds of shutdown end by running the program kexec, and merely reboot if it is missing."""
    root = system.root
    if any(os.access(root / folder / "kexec", os.X_OK) for folder in ("usr/sbin", "usr/bin", "sbin", "bin")):
        return
    if any((root / "run/initramfs" / name).exists() for name in (".need_shutdown", "lib/dracut-lib.sh")):
        who = "dracut, which ends this host's shutdown,"
    elif (version := system.systemd_version()) < _SYSTEMD_THAT_JUMPS:
        who = f"systemd {version}"
    else:
        return
    raise Failure(f"{who} needs the program kexec, and would reboot instead", "Install kexec-tools.")


def inherited_parameters(cmdline: str) -> tuple[str, ...]:
    """Where the provider listens, and how this machine resets. The rest may hold secrets, and stays."""
    for_kernel = itertools.takewhile("--".__ne__, re.findall(r'(?:"[^"]*"?|\S)+', cmdline))
    found = tuple(word for word in for_kernel if word.startswith(_INHERITED))
    if len(" ".join(found)) > _INHERITED_LIMIT:
        raise Failure(f"the host's console= and reboot= take more than {_INHERITED_LIMIT} bytes")
    return found


def cells_to_boot(position: Position) -> list[Cell]:
    return [cell for at, cell in enumerate(position.plan.cells) if at not in position.progress.set_aside]


def check_reach(position: Position, layout: Storage) -> None:
    launcher = position.plan.launcher
    if not launcher:
        raise BadInput("the image has no launcher", "Build it again.")
    plan, place = position.plan, f"the image, {layout.describe()}"
    named = {module.replace("-", "_") for module in plan.settings.modules}
    if unknown := sorted(layout.drivers - set(DRIVERS) - named):
        raise BadInput(
            f"no kernel of the sweep is known to have {unknown[0]}, the driver that leads to {place}",
            f'Add modules = ["{unknown[0]}"] under [machine], see that every kernel has it, and build again.',
        )
    needed = sorted(layout.drivers.intersection(DRIVERS))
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


def check_cpu(root: Path, position: Position, running: Facts) -> None:
    """What the host's own kernel has done to the CPU comes back with every reset."""
    if running.memory < (needed := memory_needed(position.plan)):
        raise Failure(f"the sweep needs {words.size(needed)} of memory, not {words.size(running.memory)}")
    hwp = (root / "sys/devices/system/cpu/intel_pstate/hwp_dynamic_boost").exists()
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


def watchdogs(system: HostSystem) -> list[str]:
    """Those that can be seen from here, and that stay armed from cell to cell."""
    seen = {sysfs.read(str(path)) for path in system.root.glob("sys/class/watchdog/*/identity")}
    # The image has the driver for no other way to the controller.
    driver = (system.root / "sys/class/ipmi/ipmi0/device/driver").resolve().name
    if driver == "ipmi_si" and system.bmc_running() is not None:
        seen.add("IPMI")
    return [name for name in WATCHDOGS if name in seen]


def check_guarded(position: Position, seen: list[str]) -> None:
    anyway = "If you can reset the machine from outside, add --without-watchdog."
    if not seen:
        hint = "Its driver may only be unloaded: try `modprobe -a ipmi_si ipmi_devintf iTCO_wdt sp5100_tco`."
        raise Failure("no watchdog is to be seen, so a hung kernel would stay hung", f"{hint} {anyway}")
    for cell in cells_to_boot(position):
        if set(seen).isdisjoint(cell.watchdogs):
            raise BadInput(f"{cell.name} is not known to have a driver for the watchdog {seen[0]}", anyway)
