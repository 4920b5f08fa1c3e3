"""Commands that make an image or packages, change a sweep, or move it to and from a disk."""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from kmatrix.cli.command import Commands, command, positive
from kmatrix.cli.plan import add_kernel_option, given_matrix
from kmatrix.formats.text.words import counted
from kmatrix.host.console import printable, say, warn

if TYPE_CHECKING:
    from kmatrix.kernels.signing import KeyPair


def add_commands(commands: Commands) -> None:
    parser = command(commands, "build", "build the kernels of a matrix into one bootable image", _build)
    parser.add_argument("matrix", type=Path, metavar="MATRIX", help="a matrix file, such as `init` writes")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="IMAGE", help="a file")
    add_kernel_option(parser)
    about = "the initramfs's root file system, such as Buildroot's (default: one made of Debian's packages)"
    parser.add_argument("--rootfs", type=Path, metavar="CPIO", help=about)
    parser.add_argument("--host", help="which of the matrix's hosts the image is for")
    parser.add_argument("--force", action="store_true", help="replace IMAGE even if it holds results")
    add_signing_options(parser)

    parser = command(commands, "write", "put an image on a stick, and verify it", _write)
    parser.add_argument("image", type=Path, metavar="IMAGE", help="what `build` made")
    parser.add_argument("device", type=Path, metavar="DEVICE", help="a disk or a partition, which is erased")
    parser.add_argument("--host", help="which of the matrix's hosts this copy is for")
    parser.add_argument("-y", "--yes", action="store_true", help="do not ask before erasing")
    parser.add_argument("--force", action="store_true", help="erase results that were not collected")

    parser = command(commands, "status", "say what is done and left of a sweep, running or not", _status)
    parser.add_argument("source", type=Path, metavar="INPUT", help="an image, a device or a collected folder")
    parser.add_argument("--json", action="store_true", help="print JSON")

    parser = command(commands, "collect", "copy the journal and logs out of an image or a stick", _collect)
    parser.add_argument("source", type=Path, metavar="IMAGE_OR_DEVICE", help="holds the sweep")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help="gets the copy")

    parser = command(commands, "extend", "add rounds to a sweep, without a rebuild", _extend)
    parser.add_argument("image", type=Path, metavar="IMAGE_OR_DEVICE", help="holds the sweep")
    parser.add_argument("--rounds", type=positive, required=True, metavar="N", help="how many to add")

    parser = command(commands, "requeue", "queue again the boots that were set aside or lost", _requeue)
    parser.add_argument("image", type=Path, metavar="IMAGE_OR_DEVICE", help="holds the sweep")

    parser = command(commands, "deb", "make an APT repository of a matrix's compiled kernels", _deb)
    parser.add_argument("matrix", type=Path, metavar="MATRIX", help="a matrix file, such as `init` writes")
    about = "the repository, which is made or brought up to date"
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="DIR", help=about)
    parser.add_argument("--sign", metavar="KEY", help="sign it with this key of your gpg keyring")
    about = "sign the kernels for Secure Boot, with this private key and certificate"
    parser.add_argument("--sign-kernel", type=Path, nargs=2, metavar=("KEY", "CERT"), help=about)
    about = "compile only the modules in this output of lsmod, which takes a fraction of the time"
    parser.add_argument("--keep-modules", type=Path, metavar="FILE", help=about)


def add_signing_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--secure-boot", action="store_true", help="boot through Debian's signed shim and GRUB"
    )
    about = "sign what Debian has not, with this private key and certificate; implies --secure-boot"
    parser.add_argument("--sign", type=Path, nargs=2, metavar=("KEY", "CERT"), help=about)


def signing(options: argparse.Namespace) -> tuple[bool, "KeyPair | None"]:
    """Whether the image is for Secure Boot, and the key pair of --sign."""
    from kmatrix.kernels.signing import read_key_pair

    pair = read_key_pair(*options.sign) if options.sign else None
    return options.secure_boot or bool(pair), pair


def _build(options: argparse.Namespace) -> int:
    from kmatrix.image.build import build_image
    from kmatrix.results import amend
    from kmatrix.results.opening import open_journal

    matrix = given_matrix(options.matrix, options)
    if options.host:
        amend.check_named(matrix.hosts, options.host)
    secure, pair = signing(options)
    build_image(
        matrix, options.output, cpio=options.rootfs, force=options.force, secure_boot=secure, pair=pair
    )
    if options.host:
        with open_journal(options.output, write=True) as journal:
            amend.assign(journal, options.host)
    return 0


def _write(options: argparse.Namespace) -> int:
    from kmatrix.targets.stick.write import write_image

    write_image(
        options.image, options.device, host=options.host, confirmed=options.yes, discard=options.force
    )
    return 0


def _status(options: argparse.Namespace) -> int:
    from kmatrix.cli.tables import columns
    from kmatrix.results import status
    from kmatrix.results.opening import load_history

    history = load_history(options.source)
    if options.json:
        print(json.dumps(status.as_json(history), indent=2))
    else:
        print(columns([(label, printable(text)) for label, text in status.rows(history)], wrap=True))
    return 0


def _collect(options: argparse.Namespace) -> int:
    from kmatrix.results.collect import collect

    history = collect(options.source, options.output)
    for remark in history.remarks():
        warn(remark)
    say(f"Collected {counted(len(history.recorded_boots), 'attempt')} into {options.output}")
    return 0


def _extend(options: argparse.Namespace) -> int:
    from kmatrix.results.amend import extend

    position = extend(options.image, options.rounds)
    say(f"There are {position.progress.rounds} rounds now, with {counted(position.remaining, 'boot')} to go.")
    return 0


def _requeue(options: argparse.Namespace) -> int:
    from kmatrix.results.amend import requeue

    count = requeue(options.image)
    say(
        f"Queued {counted(count, 'boot')} again. Boot the image to go on."
        if count
        else "Nothing was set aside or lost."
    )
    return 0


def _deb(options: argparse.Namespace) -> int:
    from kmatrix.image.secure.leaks import check_key_stays_out
    from kmatrix.kernels.packages.publishing import publish
    from kmatrix.kernels.packages.repository import KEY_FILE
    from kmatrix.kernels.packages.trimming import read_module_names
    from kmatrix.kernels.signing import read_key_pair
    from kmatrix.plan.load import load_matrix

    matrix = load_matrix(options.matrix)
    pair = read_key_pair(*options.sign_kernel) if options.sign_kernel else None
    if pair:
        check_key_stays_out(replace(matrix, workloads=()), pair)  # packages have no workloads
    modules = read_module_names(options.keep_modules) if options.keep_modules else ()
    packages = publish(matrix, options.output, options.sign, pair, modules)
    folder = options.output.resolve()
    trust = f"signed-by={folder / KEY_FILE}" if options.sign else "trusted=yes"
    if pair:
        say(f"The kernels are signed by {pair.name}. Installing one says how to enrol that key, if need be.")
    say(f"Add this line to apt's sources:\n  deb [{trust}] {folder.as_uri()} ./\nThen install one of:")
    print("\n".join(packages))
    return 0
