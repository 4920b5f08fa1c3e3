"""Commands that run a sweep in QEMU, and the one that checks a host."""

import argparse
import itertools
import shlex
from dataclasses import replace
from pathlib import Path

from kmatrix.cli.command import Commands, command, positive
from kmatrix.host.console import printable, say, warn
from kmatrix.host.resources import resource
from kmatrix.targets.qemu.guest import DISKS, EMULATED_CPU


def add_commands(commands: Commands) -> None:
    parser = command(commands, "qemu", "run or resume an image's sweep in a virtual machine", _qemu)
    parser.add_argument("image", type=Path, metavar="IMAGE")
    _add_guest_options(parser)
    parser.add_argument("--dry-run", action="store_true", help="only print QEMU's command line")

    parser = command(commands, "smoke", "build, sweep in QEMU and report, all in one", _smoke)
    parser.add_argument("matrix", type=Path, nargs="?", metavar="MATRIX", help="default: examples/smoke.toml")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    parser.add_argument(
        "--force", action="store_true", help="replace earlier results, instead of keeping them"
    )
    _add_guest_options(parser)

    command(commands, "doctor", "tell whether this host can build, emulate and be swept", _doctor)


def _add_guest_options(parser: argparse.ArgumentParser) -> None:
    about = f"a QEMU model to emulate, or host for KVM (default: host if KVM works, else {EMULATED_CPU})"
    parser.add_argument("--cpu", metavar="MODEL", help=about)
    parser.add_argument("--cpus", type=positive, metavar="N", help="default: 2")
    parser.add_argument("--memory", type=positive, metavar="MIB", help="default: what the workloads need")
    parser.add_argument("--firmware", choices=("bios", "uefi"), default="bios")
    parser.add_argument("--disk", choices=DISKS, default="virtio")
    parser.add_argument("--host", help="which of the matrix's hosts to sweep as (default: the first)")
    about = "give up on a guest that is silent this long (default: longer than any workload may take)"
    parser.add_argument("--patience", type=positive, metavar="SECONDS", help=about)


def _qemu(options: argparse.Namespace) -> int:
    return _sweep(options.image, options, dry_run=options.dry_run)


def _sweep(image: Path, options: argparse.Namespace, *, dry_run: bool = False) -> int:
    from kmatrix.results import amend
    from kmatrix.results.history import read_history
    from kmatrix.results.opening import open_image
    from kmatrix.results.outcome import shortcomings
    from kmatrix.targets.qemu import running

    with open_image(image, write=not dry_run) as journal:
        position = journal.replay()
        if position.next_boot() or dry_run:
            guest = running.guest_for(journal, cpu=options.cpu, cpus=options.cpus, memory=options.memory)
            arguments = replace(guest, firmware=options.firmware, disk=options.disk).command(image)
            if dry_run:
                print(printable(shlex.join(arguments)))
                return 0
            fresh = journal.plan.hosts and not (position.progress.host or position.progress.attempts)
            if options.host or fresh:
                amend.assign(journal, options.host or journal.plan.hosts[0])
            say("Sweeping on KVM" if guest.cpu == "host" else f"Sweeping on an emulated {guest.cpu}")
            running.run_guest(
                arguments, running.console_log(image), options.patience or running.patience_for(journal.plan)
            )
        else:
            say(f"The sweep in {image} is complete. `kmatrix extend` adds rounds.")
        problems = shortcomings(read_history(journal))
    for problem in problems:
        warn(problem)
    return 1 if problems else 0


def _smoke(options: argparse.Namespace) -> int:
    from kmatrix.cli.report import print_report
    from kmatrix.image.build import build_image
    from kmatrix.image.output import holds_results
    from kmatrix.plan.load import load_matrix
    from kmatrix.targets.qemu.running import console_log, console_port

    matrix = load_matrix(options.matrix or resource("examples/smoke.toml"))
    console_port(matrix.settings)
    image = options.output / "sweep.img"
    if image.is_file() and not options.force and holds_results(image):
        kept = next(p for n in itertools.count(1) if not (p := image.with_name(f"sweep-{n}.img")).exists())
        image.rename(kept)
        if console_log(image).exists():
            console_log(image).rename(console_log(kept))
        say(f"The earlier results are now in {kept}")
    build_image(matrix, image, force=options.force)
    console_log(image).unlink(missing_ok=True)
    status = _sweep(image, options)
    print_report(image)
    return status


def _doctor(options: argparse.Namespace) -> int:
    from kmatrix.targets.doctor import examine, render

    sections = examine()
    print(printable(render(sections)))
    return int(any(finding.level == "no" for findings in sections.values() for finding in findings))
