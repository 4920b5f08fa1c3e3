"""Whether this system can be swept, and what that would mean. Nothing here changes anything."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from kmatrix.agent.machines.installed import activity, software, systemd
from kmatrix.agent.machines.installed.state import FOLDER, Software, SystemOptions
from kmatrix.formats.journal import Journal, Unreadable, boot_size
from kmatrix.formats.plan import Plan
from kmatrix.formats.progress import Position
from kmatrix.formats.records import Facts, Requeued
from kmatrix.formats.text import words
from kmatrix.host.errors import BadInput, Failure
from kmatrix.linux import kexec, sysfs, watchdog
from kmatrix.linux.modules.drivers import WATCHDOGS
from kmatrix.plan.kernel_spec import KernelSpec
from kmatrix.plan.model import Matrix
from kmatrix.results import amend
from kmatrix.results.opening import COLLECTED_JOURNAL
from kmatrix.targets.launch import host_checks, resume_service, sweep_checks, tmpfiles, units
from kmatrix.targets.launch.storage import mounts
from kmatrix.targets.launch.system import HostSystem
from kmatrix.targets.launch.units import on_host
from kmatrix.targets.system import default_entry, disks, ending, kernels, planning, services
from kmatrix.targets.system.kernels import BootedKernel

_NEW_FOLDER = "Name a new folder. `kmatrix report` takes several."
_UPGRADERS = ("apt-daily-upgrade.timer", "dnf-automatic*.timer", "dnf5-automatic.timer")
_OFF = ("", "0", "infinity")
# Seconds that a boot takes beyond the start of its services: to stop them, to jump, and to become quiet.
_AROUND_A_BOOT = 20


@dataclass(frozen=True)
class Guard:
    """The watchdogs by `names`, the `settings` that systemd needs to run them, and their `modules`."""

    names: tuple[str, ...] = ()
    settings: str = ""
    modules: tuple[str, ...] = ()


@dataclass(frozen=True)
class SystemSurvey:
    """`position` has the plan, and `earlier` is that of the sweep in `folder`, if this goes on with one.

    `inherited` are the host's own parameters that bear on mitigations. `start_up` is the seconds that its
    last boot took. `locked` tells what is encrypted. `busy` is what keeps it from being quiet now, `failed`
    has its failed units, and `upgraders` the timers that may install packages.
    """

    position: Position
    earlier: Plan | None
    folder: Path
    options: SystemOptions
    running: Facts
    kernels: Mapping[KernelSpec, BootedKernel]
    software: Software
    guard: Guard
    inherited: list[str]
    start_up: float
    entry_known: bool
    locked: str
    busy: str
    failed: list[str]
    upgraders: list[str]

    @property
    def releases(self) -> list[str]:
        return list(dict.fromkeys(booted.kernel.release for booted in self.kernels.values()))

    def time_needed(self) -> str:
        position = self.position
        if position.finished:
            return f"about {words.duration(position.progress.spent / position.finished * position.remaining)}"
        booting = (position.remaining + 1) * (self.start_up + _AROUND_A_BOOT)
        timeouts = sum(each.timeout * (3 if each.profile else 1) for each in position.plan.workloads)
        return (
            f"about {words.duration(booting)} for the boots, "
            f"plus the workloads, whose timeouts add up to {words.duration(position.remaining * timeouts)}"
        )

    def warnings(self) -> Iterator[str]:
        if not self.entry_known:
            yield (
                "the boot loader is not one that kmatrix can read. See that its default is the running kernel"
            )
        if self.busy:
            yield f"the machine is busy: {self.busy}. Boots in which it stays so will not count; see --busy"
        if self.failed:
            yield f"these units have failed already, and boots count without them: {', '.join(self.failed)}"
        for timer in self.upgraders:
            yield (
                f"an upgrade would end the sweep. `systemctl disable --now {timer}` holds off automatic ones"
            )
        if not self.software.packages:
            yield "no list of packages was found, so only an upgrade of the kernels would be noticed"


def survey(
    system: HostSystem, matrix: Matrix, folder: Path, options: SystemOptions, host: str | None
) -> SystemSurvey:
    """Raises unless all is fit for the sweep."""
    kernels.check_installed(matrix)
    _check_host_name(matrix, host)
    locked = _check_host(system, options)
    running, earlier = system.facts(), _earlier(folder, host)
    found = kernels.find(matrix, running)
    entry_known = default_entry.check(running)
    for spec, booted in found.items():
        disks.check(spec.name, booted.kernel, running)
        if kexec.locked_down() and not system.trusts(booted.contents()[0]):
            raise BadInput(
                f"kernels.{spec.name}: the host is locked down, and trusts no key that signed "
                f"{booted.kernel.release}",
                "Sign it, as `kmatrix deb --sign-kernel` does, and enrol the key with `mokutil --import`.",
            )
    files = [str(path).removeprefix(sysfs.ROOT) for booted in found.values() for path in booted.files]
    installed = software.read(files)
    plan = planning.make_plan(
        matrix, found, running, installed, earlier.plan.id if earlier else os.urandom(6).hex()
    )
    if earlier:
        _check_same(folder, earlier.plan, plan)
    position = Position(plan, earlier.after(Requeued()).progress) if earlier else Position.start(plan)
    sweep_checks.check_cpu(position, running)
    if unfit := [cell for cell in plan.cells if running.five_level and not cell.five_level]:
        raise BadInput(
            f"{unfit[0].name} cannot be entered with 5-level paging on", "Boot the host with no5lvl."
        )
    _check_room(folder, plan, found)
    own = systemd.show([], "FinishTimestampMonotonic", "RuntimeWatchdogUSec")[0]
    timers = systemd.show(_UPGRADERS, "Id", "ActiveState")
    return SystemSurvey(
        position,
        earlier.plan if earlier else None,
        folder,
        options,
        running,
        found,
        installed,
        _guard(system, plan, systemd_feeds=own.get("RuntimeWatchdogUSec", "") not in _OFF),
        planning.on_mitigations(planning.split_command_line(running)[0], matrix.table),
        int(own["FinishTimestampMonotonic"]) / 1e6 or time.monotonic(),
        entry_known,
        locked,
        activity.wait_until_quiet(options.busy, 0),
        systemd.failed_units(),
        [timer["Id"] for timer in timers if timer["ActiveState"] == "active" and _upgrades(timer["Id"])],
    )


def _upgrades(timer: str) -> bool:
    """Every Debian has apt's timer, which without this program installs nothing."""
    return not timer.startswith("apt-") or sysfs.exists("/usr/bin/unattended-upgrade")


def _check_host_name(matrix: Matrix, host: str | None) -> None:
    if host:
        amend.check_named(matrix.hosts, host)
    elif matrix.hosts:
        raise BadInput("the matrix names hosts", f"Add --host with one of: {', '.join(matrix.hosts)}.")


def _check_host(system: HostSystem, options: SystemOptions) -> str:
    """Returns why its boot may ask for a passphrase."""
    host_checks.check_systemd("`kmatrix system`")
    if not system.is_root():
        raise BadInput("`kmatrix system` needs root, also to check", "Run it with sudo.")
    if ending.under_way():
        where = f", with its results in {folder}" if (folder := ending.results_folder()) else ""
        raise Failure(
            f"a sweep is under way here{where}", "Wait for its end, or run `kmatrix system --cancel`."
        )
    if resume_service.placed():
        raise Failure("a launch is due to resume here", "Call it off with `kmatrix launch --cancel`.")
    host_checks.check_can_leave()
    if software.being_changed():
        raise Failure("a package manager is at work", "Wait for it to end.")
    volumes = system.volumes()
    host_checks.check_next_boot(volumes, "")
    if (locked := host_checks.encrypted(system, volumes)) and not options.attended:
        raise Failure(
            f"every boot may wait for a passphrase, because {locked}",
            "If someone is there each time, or it unlocks by itself after kexec too, add --attended.",
        )
    host_checks.check_shutdown(system)
    host_checks.check_service(
        system, [services.python(), "-V"], "the sweep", "Use a Python with a plain path."
    )
    if flaw := _not_lasting(Path(services.python())):
        raise Failure(
            f"the sweep needs {services.python()} at every boot, and {flaw}", "Use the system's Python."
        )
    for path in (on_host(units.FOLDER), on_host(FOLDER)):
        if flaw := _not_lasting(path) or _read_only(path):
            raise Failure(f"the sweep keeps files in {path} from boot to boot, and {flaw}")
    return locked


def _nearest(path: Path) -> Path:
    return next(place for place in (path, *path.parents) if place.exists())


def _read_only(path: Path) -> str:
    return "" if os.access(_nearest(path), os.W_OK) else "it is read-only"


def _not_lasting(path: Path) -> str:
    if rule := tmpfiles.remover(path):
        return f"it is removed by {rule}"
    mount = mounts.holding(str(path).removeprefix(sysfs.ROOT))
    if not mount or mount.point == "/" or mount.kind == "zfs":
        return ""
    if mount.kind in ("tmpfs", "ramfs"):
        return f"{mount.point} is in memory"
    # A mount that was made by hand has no file behind its unit.
    known = any(unit.get("FragmentPath") for unit in systemd.show([mount.point], "FragmentPath"))
    return "" if known else f"{mount.point} is not in /etc/fstab"


def _earlier(folder: Path, host: str | None) -> Position | None:
    """Where the sweep in the folder stands, if there is one."""
    if flaw := _not_lasting(folder / COLLECTED_JOURNAL) or _read_only(folder):
        hint = "Name a folder that lasts, such as one in /var/tmp or /root."
        raise BadInput(f"{folder} has to hold the results from boot to boot, and {flaw}", hint)
    if not _nearest(folder).is_dir():
        raise BadInput(f"{_nearest(folder)} is not a folder", "Name a new one.")
    if not (folder / COLLECTED_JOURNAL).exists():
        if folder.exists() and any(folder.iterdir()):
            raise BadInput(f"{folder} holds other files, and would become root's alone", "Name a new folder.")
        return None
    with contextlib.suppress(Unreadable), open(ending.open_results(folder), "rb") as file:
        if (journal := Journal(file.fileno())).plan.installed:
            if host:
                amend.check_host(journal, host)
            return journal.replay()
    raise BadInput(f"{folder} holds the results of another sweep", _NEW_FOLDER)


def _check_same(folder: Path, earlier: Plan, plan: Plan) -> None:
    if (earlier.matrix, earlier.kmatrix) != (plan.matrix, plan.kmatrix):
        raise BadInput(f"{folder} holds the results of another matrix, or of another kmatrix", _NEW_FOLDER)
    old, new = ((p.rootfs, [(cell.info, cell.boot.cmdline) for cell in p.cells]) for p in (earlier, plan))
    if old != new:
        raise changed_since(folder)


def changed_since(folder: Path) -> BadInput:
    return BadInput(f"the system or a workload has changed since the sweep in {folder} began", _NEW_FOLDER)


def _check_room(folder: Path, plan: Plan, found: Mapping[KernelSpec, BootedKernel]) -> None:
    """A full disk would harm the services too."""
    copies = sum(path.stat().st_size for booted in found.values() for path in booted.files)
    work = max(workload.scratch for workload in plan.workloads)
    results = plan.rounds * len(plan.cells) * boot_size(plan.workloads)
    for path, needed in ((on_host(FOLDER), copies + work), (folder, results)):
        if (free := shutil.disk_usage(_nearest(path)).free) < needed:
            raise Failure(f"the sweep may need {words.size(needed)} in {path}, which has {words.size(free)}")


def _guard(system: HostSystem, plan: Plan, *, systemd_feeds: bool) -> Guard:
    """One that a cell could not feed would reset it in the middle of its work."""
    seen = tuple(watchdog.visible(lambda: system.bmc_running() is not None))
    if not seen or not all(set(seen) <= set(cell.watchdogs) for cell in plan.cells):
        return Guard()
    running = "active" in map(sysfs.read, sysfs.matching("/sys/class/watchdog/*/state"))
    if not systemd_feeds and (running or ("IPMI" in seen and system.bmc_running())):
        return Guard(seen)  # a daemon of the host's has it, and would fail if systemd came first
    settings = plan.settings
    lines = f"KExecWatchdogSec={settings.watchdog + settings.disk_wait}\n"
    lines += "" if systemd_feeds else f"RuntimeWatchdogSec={settings.watchdog}\n"
    # Ubuntu loads no watchdog's driver by itself. IPMI's can have /dev/watchdog only if it comes first.
    return Guard(
        seen, lines, tuple(WATCHDOGS[name].module for name in seen if name != "IPMI" or not seen[1:])
    )
