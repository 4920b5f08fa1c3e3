# PYTHON_ARGCOMPLETE_OK
"""The `kmatrix` program: parses the command line, and turns failures into messages and exit statuses."""

import argparse
import signal
from collections.abc import Sequence

import argcomplete

from kmatrix import __version__
from kmatrix.cli import bisect, fleet, host, image, launch, plan, qemu, report, system, workloads
from kmatrix.cli.command import drop_results, flush_results, prepare_streams
from kmatrix.host.console import say
from kmatrix.host.errors import Failure


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="kmatrix",
        description="Measure what a kernel or a CPU mitigation costs on your machine. A matrix file lists "
        "kernels, variants of them and workloads. A cell is one kernel in one variant, and a sweep boots and "
        "measures every cell once in each round.",
        epilog="To begin, `kmatrix init` writes a matrix, `kmatrix smoke matrix.toml -o out` rehearses it in "
        "QEMU, and `kmatrix doctor` says how to sweep this machine.",
    )
    top.add_argument("--version", action="version", version=f"kmatrix {__version__}")
    commands = top.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (plan, image, qemu, launch, system, fleet, report, bisect, workloads, host):
        module.add_commands(commands)
    return top


def _tell(options: argparse.Namespace, problem: str, hint: str = "") -> None:
    say(f"kmatrix: {problem}\n{hint}".rstrip())
    report.after_failure(options, problem)


def main(arguments: Sequence[str] | None = None) -> int:
    prepare_streams()
    top = parser()
    argcomplete.autocomplete(top)
    options = top.parse_args(arguments)
    # These clean up as Ctrl-C does: no half image and no QEMU stays behind.
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) != signal.SIG_IGN:
            signal.signal(ending, signal.default_int_handler)
    try:
        status: int = options.run(options)
        flush_results()
    except Failure as failure:
        _tell(options, str(failure), failure.hint)
        return failure.exit_status
    except KeyboardInterrupt:
        _tell(options, "interrupted")
        return 130
    except BrokenPipeError:
        drop_results()
        report.after_failure(options, "standard output was closed")
        return 1
    except OSError as error:
        _tell(options, f"{error.filename}: {error.strerror}" if error.filename else str(error))
        return 1
    return status
