"""`kmatrix bisect`."""

import argparse
import json
from dataclasses import fields
from pathlib import Path

from kmatrix.cli.command import Commands, command, positive
from kmatrix.cli.image import add_signing_options, signing
from kmatrix.cli.qemu import add_guest_options, qemu_options
from kmatrix.host.console import printable, say
from kmatrix.host.errors import BadInput


def add_commands(commands: Commands) -> None:
    parser = command(commands, "bisect", "find the commits that made a kernel slower", _bisect)
    parser.add_argument("matrix", type=Path, metavar="MATRIX", help="with one kernel, whose source is in git")
    parser.add_argument("--good", required=True, metavar="REF", help="the older, faster revision")
    parser.add_argument("--bad", required=True, metavar="REF", help="the newer, slower revision")
    about = "what became slower, such as syscall/getppid"
    parser.add_argument("--metric", required=True, metavar="WORKLOAD/METRIC", help=about)
    about = "holds the results; the same command goes on from them"
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help=about)
    parser.add_argument("--variant", metavar="NAME", help="which to boot (default: the matrix's baseline)")
    about = (
        "in place of QEMU, a shell command that is given an image, has it swept, and leaves the results in"
        " that file or collected in $KMATRIX_RESULTS"
    )
    parser.add_argument("--run", dest="command", metavar="COMMAND", help=about)
    about = "how many new commits to put into one image (default: 3 with --run, else 1)"
    parser.add_argument("--per-image", type=positive, metavar="N", help=about)
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_signing_options(parser)
    add_guest_options(parser)


def _bisect(options: argparse.Namespace) -> int:
    from kmatrix.bisect.matrices import subject_of
    from kmatrix.bisect.outcome import as_json, as_text
    from kmatrix.bisect.repository import open_repository
    from kmatrix.bisect.session import BisectOptions, bisect
    from kmatrix.plan.load import load_matrix

    guest, (secure, pair) = qemu_options(options), signing(options)
    if options.command is not None:
        if not options.command.strip():
            raise BadInput("--run is empty", "Is a variable unset? Leave it out to sweep in QEMU.")
        for field in fields(guest):
            if field.name != "host" and getattr(guest, field.name) != field.default:
                hint = "Leave it out, or give it to `kmatrix qemu` within the command."
                raise BadInput(f"--{field.name} is for QEMU, and --run takes QEMU's place", hint)
    subject = subject_of(load_matrix(options.matrix), options.metric, options.variant, options.host)
    repository = open_repository(subject.cell.kernel, options.good, options.bad)
    how = BisectOptions(options.command, guest, options.per_image, secure or guest.firmware == "secure", pair)
    ends = repository.ends(options.good, options.bad)
    try:
        outcome = bisect(subject, repository, ends, how, options.output)
    except KeyboardInterrupt:
        say("The same command goes on from here.")
        raise
    if options.json:
        print(json.dumps(as_json(outcome, repository), indent=2))
    else:
        print(printable(as_text(outcome, repository)))
    return 0
