"""A launch, in its two halves: looking, which changes nothing, and going."""

import contextlib
import os
import stat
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
from kmatrix.host.console import confirm, printable, say
from kmatrix.host.errors import BadInput, Failure
from kmatrix.launch import checks, extents, layout, standing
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
        found = survey(system, journal, terms)
        checks.check_resets(found.position, terms)
        if terms.resumes:
            standing.check_possible(system)
        print(printable(describe(found, terms)), flush=True)
        if dry_run:
            return
        if not confirmed:
            confirm("stop every service on this machine and start the sweep")
            found = survey(system, journal, terms)
        standing.cancel(system)
        if host:
            amend.assign(journal, host)
        go(system, image, journal, found, terms)


def survey(system: System, journal: Journal, terms: Terms) -> Survey:
    """Raises unless all is fit for a launch."""
    checks.check_host(system)
    position, file, running = journal.replay(), journal.descriptor, system.facts()
    if terms.deadline and terms.deadline <= time.time():
        raise Failure("the deadline has passed")
    where = _layout(system, file)
    size = journal.start + journal.size
    holes = extents.gaps(extents.read(file), size) if where.file_system else []
    extents.check_room(file, holes)
    if journal.size - journal.end < boot_size(position.plan.workloads):
        raise Failure("the image's results partition is full", MAKE_ROOM)
    checks.check_reach(position, where)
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
    launched, mark = Launched(os.urandom(16).hex(), time.time()), Blob(journal.start + journal.end, BLOCK)
    journal.append(launched)
    with contextlib.ExitStack() as undo:
        undo.callback(journal.append, Stopped("the launch was called off before the jump"))
        ticket = _ticket(system, journal, found, terms, mark)
        # Of two consoles of a kind the kernel takes the first, and of two other parameters the last.
        parameters = [*found.parameters, launcher.cmdline, "panic=5", "oops=panic", *HOSTED]
        undo.callback(system.unload)
        system.load(kernel, ticket.as_archive() + initrd, " ".join([*parameters, *system.acpi_parameters()]))
        undo.callback(standing.remove, system.root)
        if terms.resumes:
            name = str(standing.lasting_name(system.root, image))
            standing.place(system.root, standing.Order(name, launched.token, terms))
        else:
            standing.remove(system.root)
        # The launcher takes it over. One that runs already belongs to the host, which would stop it.
        if "IPMI" in found.watchdogs and "ipmi_watchdog" not in launcher.lacks and not system.bmc_running():
            undo.callback(system.set_bmc, 0)
            system.set_bmc(JUMP_GUARD)
        say("Shutting down into the sweep")
        system.leave()
        undo.pop_all()


def _layout(system: System, file: int) -> layout.Layout:
    status = os.fstat(file)
    if stat.S_ISBLK(status.st_mode):
        return layout.of_device(system.root, status.st_rdev)
    return layout.of_file(system.root, file)


def _read(journal: Journal, blob: Blob) -> bytes:
    data = os.pread(journal.descriptor, blob.size, blob.offset)
    if zlib.crc32(data) != blob.crc32:
        raise BadInput("the image's launcher is damaged", "Copy the image again.")
    return data


def _ticket(system: System, journal: Journal, found: Survey, terms: Terms, mark: Blob) -> Ticket:
    file, where, size = journal.descriptor, found.layout, journal.start + journal.size
    if where.file_system:
        site = Site(where.size, extents.stretches(extents.read(file), size), where.array)
        with (system.root / "dev" / where.name).open("rb", buffering=0) as device:
            extents.compare(file, site, device.fileno())
    else:
        site = Site(where.size, (Blob(0, size),) if where.array else (), where.array)
    writable = tuple(filter(None, (journal.plan.scratch, Blob(journal.start, journal.size))))
    # The battery clock may run in local time, or have drifted.
    battery = sysfs.read(f"{system.root}/sys/class/rtc/rtc0/since_epoch")
    skew = int(battery) - time.time() if battery else 0
    return Ticket(
        site,
        mark=Proof((mark,), Site(size).digest(file, [mark])),
        writable=Proof(writable, Site(size).digest(file, writable)),
        parameters=found.parameters,
        deadline=terms.deadline and terms.deadline + skew,
        rehearsal=terms.rehearsal,
        without_watchdog=terms.without_watchdog,
    )
