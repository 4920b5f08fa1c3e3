"""A launch, in its two halves: looking, which changes nothing, and going."""

import contextlib
import os
import time
import zlib
from dataclasses import dataclass
from pathlib import Path

from kmatrix.agent import sysfs
from kmatrix.formats import words
from kmatrix.formats.blob import Blob
from kmatrix.formats.facts import Facts
from kmatrix.formats.journal import BLOCK, Journal
from kmatrix.formats.launch import HOSTED, Proof, Site, Ticket
from kmatrix.formats.progress import Position
from kmatrix.formats.records import Launched, Stopped
from kmatrix.formats.room import boot_size
from kmatrix.formats.watchdogs import ipmi_parameters
from kmatrix.host.console import confirm, printable, say
from kmatrix.host.errors import BadInput, Failure
from kmatrix.launch import (
    checks,
    copies,
    cpus,
    extents,
    guards,
    layout,
    old_images,
    required,
    standing,
    tmpfiles,
)
from kmatrix.launch.ending import last_ending
from kmatrix.launch.system import System
from kmatrix.launch.terms import Terms
from kmatrix.sweep import amend
from kmatrix.sweep.results import MAKE_ROOM, open_image

# systemd gives a shutdown 30 minutes before it forces it.
JUMP_GUARD = 35 * 60


@dataclass(frozen=True)
class Survey:
    """`holes` are what a file lacks of being fully written. `parameters` are inherited from the host."""

    position: Position
    layout: layout.Layout
    holes: list[Blob]
    facts: Facts
    parameters: tuple[str, ...]
    watchdogs: list[str]


def launch(
    system: System, image: Path, terms: Terms, *, host: str | None, confirmed: bool, dry_run: bool
) -> None:
    checks.check_host(system)
    with open_image(image, write=not dry_run) as journal:
        if ending := last_ending(journal):
            print(printable(f"The last launch ended thus: {ending.reason}."), flush=True)
        if dry_run and standing.placed(system.root):
            print("An automatic resume is due. `kmatrix launch --cancel` calls it off.")
        if not journal.replay().next_boot():
            print("No boot is left to run. `kmatrix report` tells the results, and `extend` adds rounds.")
            return
        amend.check_assignment(journal, host)
        found = survey(system, image, journal, terms)
        checks.check_resets(found.position, terms)
        if terms.resumes:
            standing.check_possible(system)
        print(printable(describe(found, terms)), flush=True)
        if dry_run:
            return
        if not confirmed:
            confirm("stop every service on this machine and start the sweep")
            found = survey(system, image, journal, terms)
        standing.cancel(system)
        if host:
            amend.assign(journal, host)
        go(system, image, journal, found, terms)


def survey(system: System, image: Path, journal: Journal, terms: Terms) -> Survey:
    """Raises unless all is fit for a launch."""
    checks.check_host(system)
    position, file, running = journal.replay(), journal.descriptor, system.facts()
    if terms.deadline and terms.deadline <= time.time():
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
    if not terms.without_watchdog:
        checks.check_guarded(position, seen)
    return Survey(position, where, holes, running, checks.inherited_parameters(running.cmdline), seen)


def describe(found: Survey, terms: Terms) -> str:
    position, unwritten = found.position, sum(hole.size for hole in found.holes)
    offline = found.facts.cpus_present - found.facts.cpus_online
    times, pause = f"{terms.resumes} at most", words.duration(terms.pause)
    rows = {
        "image": found.layout.describe(),
        "first": f"{words.size(unwritten)} of holes in it are written out" if unwritten else "",
        "boots": "one, as a rehearsal" if terms.rehearsal else f"{position.remaining} of {position.total}",
        "inherits": " ".join(found.parameters),
        "CPUs": f"{offline} that are offline are woken for the jump" if offline > 0 else "",
        "watchdog": ", ".join(found.watchdogs) or "none: a hung kernel stays hung until you reset it",
        "deadline": time.strftime("%F %T %Z", time.localtime(terms.deadline)) if terms.deadline else "none",
        "resumes": f"{times}, each after {pause} in which `kmatrix launch --cancel` prevents it"
        if terms.resumes
        else "by hand: a panic, or a cell that needs a reset, ends this launch",
    }
    heading = "The host stops its services, and is off the network until it reboots into its own system."
    return "\n".join([heading, *(f"  {name:10}{text}" for name, text in rows.items() if text)])


def go(system: System, image: Path, journal: Journal, found: Survey, terms: Terms) -> None:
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
        ticket = _ticket(system, journal, found, terms, site, mark)
        # Of two consoles of a kind the kernel takes the first, and of two other parameters the last.
        parameters = [*ticket.parameters, launcher.cmdline, "panic=5", "oops=panic", *HOSTED]
        undo.callback(system.unload)
        system.load(kernel, ticket.as_archive() + initrd, " ".join([*parameters, *system.acpi_parameters()]))
        undo.callback(standing.remove, system.root)
        name = str(standing.lasting_name(system.root, image))
        if terms.resumes:
            standing.place(system.root, standing.Order(name, launched.token, terms))
        else:
            standing.remove(system.root)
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


def _ticket(system: System, journal: Journal, found: Survey, terms: Terms, site: Site, mark: Blob) -> Ticket:
    file, size, writable = journal.descriptor, journal.start + journal.size, _writable(journal)
    # An image's own command lines have them from `Plan.agent` 1 on.
    watchdog = () if journal.plan.agent else ipmi_parameters(journal.plan.settings)
    # The battery clock may run in local time, or have drifted.
    battery = sysfs.read(f"{system.root}/sys/class/rtc/rtc0/since_epoch")
    skew = int(battery) - time.time() if battery else 0
    return Ticket(
        site,
        mark=Proof((mark,), Site(size).digest(file, [mark])),
        writable=Proof(writable, Site(size).digest(file, writable)),
        parameters=(*found.parameters, *watchdog),
        deadline=terms.deadline and terms.deadline + skew,
        rehearsal=terms.rehearsal,
        without_watchdog=terms.without_watchdog,
    )
