"""`kmatrix qemu` and `kmatrix smoke`."""

import argparse
import shlex
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from kmatrix.cli.command import Commands, command, positive
from kmatrix.cli.image import add_signing_options, signing
from kmatrix.cli.plan import add_kernel_option, given_matrix
from kmatrix.cli.report import FORMATS, add_gate_options, announce, check_gate_options
from kmatrix.host.console import printable, warn
from kmatrix.host.files import resource
from kmatrix.targets.qemu.firmware import FIRMWARES
from kmatrix.targets.qemu.guest import DISKS, EMULATED_CPU

if TYPE_CHECKING:
    from kmatrix.results.history import History
    from kmatrix.targets.qemu.sweep import QemuOptions


def add_commands(commands: Commands) -> None:
    parser = command(commands, "qemu", "run or resume an image's sweep in a virtual machine", _qemu)
    parser.add_argument("image", type=Path, metavar="IMAGE", help="what `build` made; the results go into it")
    add_guest_options(parser)
    parser.add_argument("--dry-run", action="store_true", help="only print QEMU's command line")

    parser = command(commands, "smoke", "build, sweep in QEMU and report, all in one", _smoke)
    parser.add_argument("matrix", type=Path, nargs="?", metavar="MATRIX", help="default: examples/smoke.toml")
    about = "the folder for the image, which holds the results"
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help=about)
    parser.add_argument(
        "--force", action="store_true", help="replace earlier results, instead of keeping them"
    )
    add_kernel_option(parser)
    add_signing_options(parser)
    add_guest_options(parser)
    parser.add_argument("--format", choices=list(FORMATS.values()), default="text", help="of the report")
    add_gate_options(parser)


def add_guest_options(parser: argparse.ArgumentParser) -> None:
    about = f"a QEMU model to emulate, or host for KVM (default: host if KVM works, else {EMULATED_CPU})"
    parser.add_argument("--cpu", metavar="MODEL", help=about)
    parser.add_argument("--cpus", type=positive, metavar="N", help="default: 2, or what machine.pin needs")
    about = "count instructions instead of time, on one emulated CPU: repeatable on a busy host"
    parser.add_argument("--count", action="store_true", help=about)
    parser.add_argument("--memory", type=positive, metavar="MIB", help="default: what the workloads need")
    about = "secure is UEFI with Secure Boot on (default: %(default)s)"
    parser.add_argument("--firmware", choices=FIRMWARES, default="bios", help=about)
    about = "how the image is attached (default: %(default)s)"
    parser.add_argument("--disk", choices=DISKS, default="virtio", help=about)
    parser.add_argument("--host", help="which of the matrix's hosts to sweep as (default: the first)")
    about = "give up on a guest that is silent this long (default: longer than any workload may take)"
    parser.add_argument("--patience", type=positive, metavar="SECONDS", help=about)


def qemu_options(options: argparse.Namespace) -> "QemuOptions":
    from kmatrix.targets.qemu.sweep import QemuOptions

    return QemuOptions(**{field.name: getattr(options, field.name) for field in fields(QemuOptions)})


def _qemu(options: argparse.Namespace) -> int:
    from kmatrix.targets.qemu.sweep import command_line, run_sweep

    if options.dry_run:
        print(printable(shlex.join(command_line(options.image, qemu_options(options)))))
        return 0
    return 1 if _faults(run_sweep(options.image, qemu_options(options))) else 0


def _smoke(options: argparse.Namespace) -> int:
    from kmatrix.report.analysis import analyse
    from kmatrix.report.gate import with_gate
    from kmatrix.report.narrowing import check_matrix, narrowed
    from kmatrix.report.read.inputs import load
    from kmatrix.report.write.output import write_report
    from kmatrix.targets.qemu.sweep import SMOKE_IMAGE, smoke

    check_gate_options(options)
    matrix = given_matrix(options.matrix or resource("examples/smoke.toml"), options)
    check_matrix(matrix, options.baseline, options.compare, options.metrics)
    guest, (secure, pair) = qemu_options(options), signing(options)
    history = smoke(matrix, options.output, guest, force=options.force, secure_boot=secure, pair=pair)
    faults = _faults(history)
    samples = load([options.output / SMOKE_IMAGE], options.baseline)
    results = analyse(narrowed(samples, options.compare, options.metrics))
    results = with_gate(results, options.fail_above, fail_unclear=options.fail_unclear, faults=faults)
    write_report(results, options.format, None, everything=False)
    return announce(results.gate) or int(bool(faults))


def _faults(history: "History") -> list[str]:
    """The reasons for exit status 1. It warns of each."""
    from kmatrix.results.history import shortcomings

    problems = shortcomings(history)
    for problem in problems:
        warn(problem)
    return problems
