"""A launch, in its two halves: looking, which changes nothing, and going."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from kmatrix.formats.blob import Blob
from kmatrix.formats.journal import BLOCK, Journal, boot_size
from kmatrix.formats.launch import LAUNCHED_PARAMETERS, ImagePart, LaunchInfo, Location, Proof
from kmatrix.formats.progress import Position
from kmatrix.formats.records import Facts, Launched, Stopped
from kmatrix.host.console import confirm, say
from kmatrix.host.errors import BadInput, Failure
from kmatrix.linux import kexec, sysfs, tuning, watchdog
from kmatrix.linux.modules.drivers import ipmi_parameters
from kmatrix.results import amend
from kmatrix.results.ending import Ending, last_ending
from kmatrix.results.history import read_history
from kmatrix.results.opening import MAKE_ROOM, open_image
from kmatrix.targets.launch import advice, guards, host_checks, resume_service, sweep_checks, tmpfiles, units
from kmatrix.targets.launch.order import Limits, Order
from kmatrix.targets.launch.storage import copies, extents, stack
from kmatrix.targets.launch.storage.backing import Unsuited
from kmatrix.targets.launch.system import HostSystem

# Longer than the shutdown may take.
JUMP_GUARD = (units.SHUTDOWN_MINUTES + 5) * 60


@dataclass(frozen=True)
class LastLaunch:
    """`ending` is None if there was none. `resume_due` is whether the host is still going to resume it."""

    ending: Ending | None
    advice: str
    resume_due: bool


@dataclass(frozen=True)
class Survey:
    """`holes` are what a file lacks of being fully written. `parameters` are inherited from the host.

    `locked` tells what is encrypted, if the host's boot may ask for a passphrase.
    """

    position: Position
    storage: stack.Storage
    holes: list[Blob]
    facts: Facts
    parameters: tuple[str, ...]
    watchdogs: list[str]
    limits: Limits
    locked: str


def launch(
    system: HostSystem,
    image: Path,
    limits: Limits,
    *,
    host: str | None,
    confirmed: bool,
    dry_run: bool,
    show: Callable[[LastLaunch | Survey], object] = lambda found: None,
) -> Survey | None:
    """Returns what was launched, or in a dry run would be. None if no boot is left to run.

    `show` gets each finding at once, since a refusal, the question or the shutdown may follow it.
    """
    host_checks.check_host(system)
    with open_image(image, write=not dry_run) as journal:
        remedy = advice.after_lost_jump(read_history(journal))
        show(LastLaunch(last_ending(journal), remedy, resume_due=dry_run and resume_service.placed()))
        if not journal.replay().next_boot():
            return None
        amend.check_assignment(journal, host)
        found = survey(system, image, journal, limits)
        sweep_checks.check_resets(found.position, limits)
        if limits.resumes:
            resume_service.check_possible(system)
        show(found)
        if dry_run:
            return found
        if not confirmed:
            confirm("stop every service on this machine and start the sweep")
            found = survey(system, image, journal, limits)
        resume_service.cancel(system)
        if host:
            amend.assign(journal, host)
        go(system, image, journal, found)
        return found


def survey(system: HostSystem, image: Path, journal: Journal, limits: Limits) -> Survey:
    """Raises unless all is fit for a launch."""
    host_checks.check_host(system)
    position, file, running = journal.replay(), journal.descriptor, system.facts()
    if limits.deadline and limits.deadline <= time.time():
        raise Failure("the deadline has passed")
    if rule := tmpfiles.remover(image):
        hint = "Move it to a folder that lasts, such as /var/tmp or /srv."
        raise BadInput(f"{image} would be deleted with its results when the host is back, by {rule}", hint)
    size, volumes = journal.start + journal.size, system.volumes()
    try:
        where = stack.of_image(file)
    except Unsuited as unsuited:
        ways = advice.other_ways(system, str(image), size, attended=limits.attended)
        raise BadInput(str(unsuited), ways) from None
    host_checks.check_next_boot(volumes, "" if where.file_system else f"/dev/{where.name}")
    locked = host_checks.encrypted(system, volumes)
    if locked and not limits.attended:
        raise Failure(
            f"after each reset the host may wait for a passphrase, because {locked}",
            "If someone is there to unlock it, or it unlocks by itself, add --attended.",
        )
    host_checks.check_shutdown(system)
    guards.check_possible(system)
    holes = extents.gaps(extents.read(file), size) if where.file_system else []
    extents.check_room(file, holes)
    if journal.size - journal.end < boot_size(position.plan.workloads):
        raise Failure("the image's results partition is full", MAKE_ROOM)
    sweep_checks.check_reach(position, where)
    sweep_checks.check_old_image(journal, position, copies.devices_so_far(journal, where))
    sweep_checks.check_signed(system, journal, position)
    sweep_checks.check_cpu(position, running)
    seen = watchdog.visible(lambda: system.bmc_running() is not None)
    if not limits.without_watchdog:
        sweep_checks.check_guarded(position, seen)
    parameters = host_checks.inherited_parameters(running.cmdline)
    return Survey(position, where, holes, running, parameters, seen, limits, locked)


def go(system: HostSystem, image: Path, journal: Journal, found: Survey) -> None:
    """Returns once the shutdown has begun. If it raises, the host is as it was."""
    launcher, limits = journal.plan.launcher, found.limits
    assert launcher
    kernel = sweep_checks.read_whole(journal, launcher.kernel)
    initrd = b"".join(sweep_checks.read_whole(journal, part) for part in launcher.initrd)
    extents.fill(journal.descriptor, found.holes)
    shares = copies.locate(journal, found.storage)
    # Filling its holes may have spread the file over further devices.
    sweep_checks.check_old_image(journal, found.position, [share.backing for share in shares])
    copies.reconcile(journal, shares, _writable(journal))
    journal.replay()
    launched, mark = Launched(os.urandom(16).hex(), time.time()), Blob(journal.start + journal.end, BLOCK)
    journal.append(launched)
    with contextlib.ExitStack() as undo:
        undo.callback(journal.append, Stopped("the launch was called off before the jump"))
        copies.prove(journal, shares)
        launch_info = _launch_info(journal, found, shares, mark)
        # Of two consoles of a kind the kernel takes the first, and of two other parameters the last.
        parameters = [
            *launch_info.parameters,
            launcher.cmdline,
            "panic=5",
            "oops=panic",
            *LAUNCHED_PARAMETERS,
        ]
        undo.callback(system.unload)
        system.load(
            kernel, launch_info.as_archive() + initrd, " ".join([*parameters, *kexec.acpi_parameters()])
        )
        undo.callback(resume_service.remove)
        name = str(resume_service.lasting_name(image))
        if limits.resumes:
            resume_service.place(Order(name, launched.token, limits))
        else:
            resume_service.remove()
        # A timer that runs already belongs to the host, which would stop it.
        timer_is_ours = "IPMI" in found.watchdogs and not system.bmc_running()
        place = copies.fingerprint(journal.descriptor, shares) if found.storage.movable else ""
        asleep = tuning.cpus_asleep()
        undo.callback(guards.remove)
        smt_off = tuning.SMT in asleep
        guards.install(guards.Departure(name, launched.token, place, timer_is_ours, smt_off))
        if place:
            undo.callback(system.stop_service, guards.LAST_CHECK)
            guards.start_last_check(system, name)
        # The launcher takes it over.
        if timer_is_ours and "ipmi_watchdog" not in launcher.lacks:
            undo.callback(system.set_bmc, 0)
            system.set_bmc(JUMP_GUARD)
        undo.callback(tuning.put_to_sleep, asleep)
        tuning.wake_cpus()
        say("Shutting down into the sweep")
        system.leave()
        undo.pop_all()


def _writable(journal: Journal) -> tuple[Blob, ...]:
    return tuple(filter(None, (journal.plan.scratch, Blob(journal.start, journal.size))))


def _launch_info(journal: Journal, found: Survey, shares: Sequence[copies.Share], mark: Blob) -> LaunchInfo:
    file, writable, limits = journal.descriptor, _writable(journal), found.limits
    parts = tuple(
        ImagePart(share.site, share.proof(file, [mark]), share.proof(file, writable), share.in_image.extents)
        for share in shares
    )
    # An image on one device is described in the way that every agent reads.
    only = ImagePart(Location(0), Proof((), ""), Proof((), "")) if parts[1:] else parts[0]
    # An image's own command lines have these from `Plan.agent` 1 on.
    timer = () if journal.plan.agent else ipmi_parameters(journal.plan.settings)
    # The battery clock may run in local time, or have drifted.
    battery = sysfs.read("/sys/class/rtc/rtc0/since_epoch")
    skew = int(battery) - time.time() if battery else 0
    return LaunchInfo(
        only.site,
        only.mark,
        only.writable,
        parts=parts if parts[1:] else (),
        parameters=(*found.parameters, *timer),
        deadline=limits.deadline and limits.deadline + skew,
        rehearsal=limits.rehearsal,
        without_watchdog=limits.without_watchdog,
    )
