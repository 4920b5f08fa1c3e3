"""The QEMU target: `run_sweep` takes an image and `smoke` a matrix, and both return the results."""

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from kmatrix.formats import counting
from kmatrix.formats.journal import Journal
from kmatrix.formats.mitigations import Choice, Rule
from kmatrix.formats.plan import Plan, Settings, memory_needed
from kmatrix.host import programs
from kmatrix.host.console import say
from kmatrix.host.errors import BadInput
from kmatrix.image.cmdline import serial_port
from kmatrix.image.output import holds_results
from kmatrix.results import amend, durations
from kmatrix.results.history import History, read_history
from kmatrix.results.opening import open_image
from kmatrix.targets.qemu import firmware
from kmatrix.targets.qemu.guest import EMULATED_CPU, QEMU, Guest, check_model, runs_on_kvm
from kmatrix.targets.qemu.kvm import kvm_works
from kmatrix.targets.qemu.running import run_guest

if TYPE_CHECKING:
    from kmatrix.kernels.signing import KeyPair
    from kmatrix.plan.model import Matrix

SMOKE_IMAGE = "sweep.img"
# A counting guest's second is a billion instructions. This many real ones allow for a busy host.
_COUNTED_SECOND = 50


@dataclass(frozen=True)
class QemuOptions:
    """What is None is chosen to suit the plan and this host. `memory` is in MiB, `patience` in seconds.

    With `count`, the guest's clock counts instructions.
    """

    cpu: str | None = None
    cpus: int | None = None
    memory: int | None = None
    firmware: str = "bios"
    disk: str = "virtio"
    host: str | None = None
    patience: int | None = None
    count: bool = False


def run_sweep(image: Path, options: QemuOptions) -> History:
    """Runs or resumes the sweep to its end, and raises Failure if it does not get there."""
    with open_image(image, write=True) as journal:
        if options.host:
            amend.check_host(journal, options.host)
        plan, position = journal.plan, journal.replay()
        if not position.next_boot():
            say(f"The sweep in {image} is complete. `kmatrix extend` adds rounds.")
            return read_history(journal)
        guest = _guest(journal, options)
        command = guest.command(image)
        fresh = plan.hosts and not (position.progress.host or position.progress.attempts)
        if options.host or fresh:
            amend.assign(journal, options.host or plan.hosts[0])
        where = "KVM" if runs_on_kvm(guest.cpu) else f"an emulated {guest.cpu}"
        say(f"Sweeping on {where}{', and counting instructions' * options.count}")
        patience = options.patience or patience_for(plan) * (_COUNTED_SECOND if options.count else 1)
        history = run_guest(command, journal, _console_log(image), patience)
    durations.remember_sweep(history)
    return history


def smoke(
    matrix: "Matrix",
    folder: Path,
    options: QemuOptions,
    *,
    force: bool = False,
    secure_boot: bool = False,
    pair: "KeyPair | None" = None,
) -> History:
    """Builds `SMOKE_IMAGE` in `folder` and sweeps it. Without `force`, earlier results are moved aside.

    Secure Boot firmware gets an image for it, even without `secure_boot`.
    """
    from kmatrix.image.build import build_image  # slow to import, and `run_sweep` has no use for it
    from kmatrix.mitigations.table import rules

    check_before_building(matrix.settings, options)
    _check_threads([cell.variant.choices for cell in matrix.cells], rules(matrix.table), options)
    if options.host:
        amend.check_named(matrix.hosts, options.host)
    image = folder / SMOKE_IMAGE
    if image.is_file() and not force and holds_results(image):
        kept = next(p for n in itertools.count(1) if not (p := image.with_name(f"sweep-{n}.img")).exists())
        image.rename(kept)
        if _console_log(image).exists():
            _console_log(image).rename(_console_log(kept))
        say(f"The earlier results are now in {kept}")
    build_image(
        matrix, image, force=force, secure_boot=secure_boot or options.firmware == "secure", pair=pair
    )
    _console_log(image).unlink(missing_ok=True)
    return run_sweep(image, options)


def check_before_building(settings: Settings, options: QemuOptions) -> None:
    """A build may take hours, so what is wrong with the guest is told first."""
    _check_options(settings, options)
    programs.find(QEMU)
    if options.cpu and not runs_on_kvm(options.cpu):
        check_model(options.cpu)


def _check_options(settings: Settings, options: QemuOptions) -> None:
    _console_port(settings)
    firmware.arguments(options.firmware)  # it may be missing
    if not options.count:
        return
    if runs_on_kvm(options.cpu or ""):
        raise BadInput(
            "--count needs an emulated CPU, and --cpu host runs on KVM", "Leave out --cpu, or name a model."
        )
    if options.firmware != "bios":
        raise BadInput(
            "--count needs a BIOS guest, since UEFI firmware starts too slowly on a clock that counts",
            "Leave out --firmware. Every image boots both ways.",
        )
    one_cpu = "--count needs a guest with one CPU, since several would share one count"
    if (options.cpus or 1) > 1:
        raise BadInput(one_cpu, "Leave out --cpus.")
    if any(settings.pin):
        raise BadInput(
            f"{one_cpu}, and machine.pin names CPU {max(settings.pin)}", "Take `pin` out of the matrix."
        )


def command_line(image: Path, options: QemuOptions) -> list[str]:
    """Boots by hand the guest that `run_sweep` would."""
    with open_image(image) as journal:
        if options.host:
            amend.check_host(journal, options.host)
        return _guest(journal, options).command(image)


def patience_for(plan: Plan) -> float:
    """Longer than any step, and than the watchdog that would end a hung one."""
    longest = max([plan.settings.disk_wait, *(workload.allowance for workload in plan.workloads)])
    return longest + max(plan.settings.watchdog, 120) + 60


def _guest(journal: Journal, options: QemuOptions) -> Guest:
    plan, cpu = journal.plan, options.cpu or (EMULATED_CPU if options.count else None)
    _check_options(plan.settings, options)
    _check_threads([cell.choices for cell in plan.cells], plan.rules, options)
    _check_same_clock(read_history(journal), options)
    variables = _secure_variables(plan) if options.firmware == "secure" else None
    if not cpu:
        kernel = (plan.launcher or plan.cells[0].boot).kernel
        cpu = "host" if kvm_works(os.pread(journal.descriptor, kernel.size, kernel.offset)) else EMULATED_CPU
    return Guest(
        cpu=cpu,
        cpus=options.cpus or max([1 if options.count else 2, *(number + 1 for number in plan.settings.pin)]),
        memory=options.memory or max(1024, (memory_needed(plan) * 5 // 4 >> 20) + 128),
        firmware=options.firmware,
        disk=options.disk,
        port=_console_port(plan.settings),
        variables=variables,
        counting=counting.cpu_name(cpu.partition(",")[0]) if options.count else "",
    )


def _check_threads(
    cells: Sequence[Mapping[str, Choice]], known: Sequence[Rule], options: QemuOptions
) -> None:
    if not options.count:
        return
    for rule in known:
        if rule.threads and any(choices.get(rule.name) is True for choices in cells):
            raise BadInput(
                f"--count needs a guest with one CPU, on which `{rule.name} = true` can never be verified",
                "Take that out of the matrix, or leave out --count.",
            )


def _check_same_clock(history: History, options: QemuOptions) -> None:
    """A sweep that already holds both kinds of boot may go on with either."""
    if history.clocks == {"time" if options.count else "instructions"}:
        so_far, remedy = ("measured time", "Leave out") if options.count else ("counted instructions", "Add")
        raise BadInput(
            f"this sweep has {so_far} so far, and counts cannot be compared with times",
            f"{remedy} --count to go on with it, or build a new image.",
        )


def _secure_variables(plan: Plan) -> Path | None:
    """A rehearsal has nobody at its keyboard, so the guest is a machine that has enrolled the image's key."""
    if not plan.secure_boot:
        raise BadInput(
            "this image's boot loader is not signed, so Secure Boot would not start it",
            "Build it with --secure-boot, or use --firmware uefi.",
        )
    if not plan.certificate:
        return None
    say("The guest starts with the image's key enrolled. A real machine will ask for that once.")
    return firmware.enrolled(plan.certificate)


def _console_port(settings: Settings) -> int:
    if not (port := serial_port(settings.console)):
        raise BadInput(
            f"machine.console is {settings.console!r}, so the sweep could not be followed in QEMU",
            'To rehearse, set it to one of "ttyS0" to "ttyS3".',
        )
    return port[0]


def _console_log(image: Path) -> Path:
    return Path(f"{image.name if image.is_block_device() else image}.console.log")
