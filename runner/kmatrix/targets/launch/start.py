"""A launch, in its two halves: looking, which changes nothing, and going."""

import contextlib
import os
import time
import zlib
from dataclasses import dataclass
from pathlib import Path

from kmatrix.formats import words
from kmatrix.formats.blob import Blob
from kmatrix.formats.journal import BLOCK, Journal, boot_size
from kmatrix.formats.launch import LAUNCHED_PARAMETERS, LaunchInfo, Location, Proof
from kmatrix.formats.progress import Position
from kmatrix.formats.records import Facts, Launched, Stopped
from kmatrix.host.console import confirm, printable, say
from kmatrix.host.errors import BadInput, Failure
from kmatrix.linux import sysfs
from kmatrix.linux.drivers import ipmi_parameters
from kmatrix.results import amend
from kmatrix.results.ending import last_ending
from kmatrix.results.opening import MAKE_ROOM, open_image
from kmatrix.targets.launch import (
    checks,
    copies,
    cpus,
    extents,
    guards,
    layout,
    old_images,
    required,
    resume_order,
    tmpfiles,
)
from kmatrix.targets.launch.limits import Limits
from kmatrix.targets.launch.system import HostSystem

# systemd gives a shutdown 30 minutes before it forces it.
JUMP_GUARD = 35 * 60


@dataclass(frozen=True)
class Survey:
    """`holes` are what a file lacks of being fully written. `parameters` are inherited from the host."""

    position: Position
    layout: layout.Storage
    holes: list[Blob]
    facts: Facts
    parameters: tuple[str, ...]
    watchdogs: list[str]


def launch(
    system: HostSystem, image: Path, limits: Limits, *, host: str | None, confirmed: bool, dry_run: bool
) -> None:
    checks.check_host(system)
    with open_image(image, write=not dry_run) as journal:
        if ending := last_ending(journal):
            print(printable(f"The last launch ended thus: {ending.reason}."), flush=True)
        if dry_run and resume_order.placed(system.root):
            print("An automatic resume is due. `kmatrix launch --cancel` calls it off.")
        if not journal.replay().next_boot():
            print("No boot is left to run. `kmatrix report` tells the results, and `extend` adds rounds.")
            return
        amend.check_assignment(journal, host)
        found = survey(system, image, journal, limits)
        checks.check_resets(found.position, limits)
        if limits.resumes:
            resume_order.check_possible(system)
        print(printable(describe(found, limits)), flush=True)
        if dry_run:
            return
        if not confirmed:
            confirm("stop every service on this machine and start the sweep")
            found = survey(system, image, journal, limits)
        resume_order.cancel(system)
        if host:
            amend.assign(journal, host)
        go(system, image, journal, found, limits)


def survey(system: HostSystem, image: Path, journal: Journal, limits: Limits) -> Survey:
    """Raises unless all is fit for a launch."""
    checks.check_host(system)
    position, file, running = journal.replay(), journal.descriptor, system.facts()
    if limits.deadline and limits.deadline <= time.time():
        raise Failure("the deadline has passed")
    if rule := tmpfiles.remover(system.root, image):
        hint = "Move it to a folder that lasts, such as /var/tmp or /srv."
        raise BadInput(f"{image} would be deleted with its results when the host is back, by {rule}", hint)
    where = layout.of_image(system.root, file)
    required.check(system.root, system.volumes(), "" if where.file_system else f"/dev/{where.name}")
    guards.check_possible(system.root)
    size = journal.start + journal.size
    holes = extents.gaps(extents.read(file), size) if where.file_system else []
    extents.check_room(file, holes)
    if journal.size - journal.end < boot_size(position.plan.workloads):
        raise Failure("the image's results partition is full", MAKE_ROOM)
    checks.check_reach(position, where)
    old_images.check(journal, position, where)
    checks.check_cpu(system.root, position, running)
    seen = checks.watchdogs(system)
    if not limits.without_watchdog:
        checks.check_guarded(position, seen)
    return Survey(position, where, holes, running, checks.inherited_parameters(running.cmdline), seen)


def describe(found: Survey, limits: Limits) -> str:
    position, unwritten = found.position, sum(hole.size for hole in found.holes)
    offline = found.facts.cpus_present - found.facts.cpus_online
    times, pause = f"{limits.resumes} at most", words.duration(limits.pause)
    rows = {
        "image": found.layout.describe(),
        "first": f"{words.size(unwritten)} of holes in it are written out" if unwritten else "",
        "boots": "one, as a rehearsal" if limits.rehearsal else f"{position.remaining} of {position.total}",
        "inherits": " ".join(found.parameters),
        "CPUs": f"{offline} that are offline are woken for the jump" if offline > 0 else "",
        "watchdog": ", ".join(found.watchdogs) or "none: a hung kernel stays hung until you reset it",
        "deadline": time.strftime("%F %T %Z", time.localtime(limits.deadline)) if limits.deadline else "none",
        "resumes": f"{times}, each after {pause} in which `kmatrix launch --cancel` prevents it"
        if limits.resumes
        else "by hand: a panic, or a cell that needs a reset, ends this launch",
    }
    heading = "The host stops its services, and is off the network until it reboots into its own system."
    return "\n".join([heading, *(f"  {name:10}{text}" for name, text in rows.items() if text)])


def go(system: HostSystem, image: Path, journal: Journal, found: Survey, limits: Limits) -> None:
    """Returns once the shutdown has begun. If it raises, the host is as it was."""
    launcher = journal.plan.launcher
    assert launcher
    kernel = _read(journal, launcher.kernel)
    initrd = b"".join(_read(journal, part) for part in launcher.initrd)
    extents.fill(journal.descriptor, found.holes)
    site = copies.locate(journal, found.layout)
    copies.reconcile(system.root, journal, found.layout, site, _writable(journal))
    journal.replay()
    launched, mark = Launched(os.urandom(16).hex(), time.time()), Blob(journal.start + journal.end, BLOCK)
    journal.append(launched)
    with contextlib.ExitStack() as undo:
        undo.callback(journal.append, Stopped("the launch was called off before the jump"))
        copies.prove(system.root, journal, found.layout, site)
        launch_info = _launch_info(system, journal, found, limits, site, mark)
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
            kernel, launch_info.as_archive() + initrd, " ".join([*parameters, *system.acpi_parameters()])
        )
        undo.callback(resume_order.remove, system.root)
        name = str(resume_order.lasting_name(system.root, image))
        if limits.resumes:
            resume_order.place(system.root, resume_order.Order(name, launched.token, limits))
        else:
            resume_order.remove(system.root)
        # A timer that runs already belongs to the host, which would stop it.
        timer_is_ours = "IPMI" in found.watchdogs and not system.bmc_running()
        place = copies.fingerprint(journal.descriptor, site.extents) if found.layout.file_system else ""
        asleep = cpus.asleep(system.root)
        undo.callback(guards.remove, system.root)
        smt_off = cpus.smt_switch(system.root) in asleep
        guards.install(system.root, guards.Departure(name, launched.token, place, timer_is_ours, smt_off))
        if place:
            undo.callback(system.stop_service, guards.LAST_CHECK)
            guards.start_last_check(system, name)
        # The launcher takes it over.
        if timer_is_ours and "ipmi_watchdog" not in launcher.lacks:
            undo.callback(system.set_bmc, 0)
            system.set_bmc(JUMP_GUARD)
        undo.callback(cpus.restore, asleep)
        system.wake_cpus()
        say("Shutting down into the sweep")
        system.leave()
        undo.pop_all()


def _read(journal: Journal, blob: Blob) -> bytes:
    data = os.pread(journal.descriptor, blob.size, blob.offset)
    if zlib.crc32(data) != blob.crc32:
        raise BadInput("the image's launcher is damaged", "Copy the image again.")
    return data


def _writable(journal: Journal) -> tuple[Blob, ...]:
    return tuple(filter(None, (journal.plan.scratch, Blob(journal.start, journal.size))))


def _launch_info(
    system: HostSystem, journal: Journal, found: Survey, limits: Limits, site: Location, mark: Blob
) -> LaunchInfo:
    file, size, writable = journal.descriptor, journal.start + journal.size, _writable(journal)
    # An image's own command lines have them from `Plan.agent` 1 on.
    watchdog = () if journal.plan.agent else ipmi_parameters(journal.plan.settings)
    # The battery clock may run in local time, or have drifted.
    battery = sysfs.read(f"{system.root}/sys/class/rtc/rtc0/since_epoch")
    skew = int(battery) - time.time() if battery else 0
    return LaunchInfo(
        site,
        mark=Proof((mark,), Location(size).digest(file, [mark])),
        writable=Proof(writable, Location(size).digest(file, writable)),
        parameters=(*found.parameters, *watchdog),
        deadline=limits.deadline and limits.deadline + skew,
        rehearsal=limits.rehearsal,
        without_watchdog=limits.without_watchdog,
    )
