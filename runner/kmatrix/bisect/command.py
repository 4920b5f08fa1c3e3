"""`--run`: the user's own command takes an image to a machine, and brings the results back."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from kmatrix.host import process
from kmatrix.host.console import say, warn
from kmatrix.host.errors import BadInput, Failure
from kmatrix.results.history import History
from kmatrix.results.opening import load_history

_NAMES_THE_IMAGE = re.compile(r"\$\{?([1@*]|KMATRIX_IMAGE\b)")
_AGAIN = "Run the same `kmatrix bisect` again to go on from here. --run may be changed for that."
_CONTRACT = (
    "The command has to leave the swept image in the place of the one that it was given, or what "
    "`kmatrix collect` makes of that in the folder $KMATRIX_RESULTS."
)


def sweep_by(command: str, image: Path, returned: Path, plan: str) -> Path:
    """Where the complete results are: in `image` or in `returned`. `plan` is the ID of the image's plan."""
    source, history = _furthest(image, returned, plan)
    while not (history and history.complete):
        before = _attempts(history)
        status = _run(command, image, returned)
        source, history = _furthest(image, returned, plan)
        if history and history.complete:
            if status:  # as that of `kmatrix qemu` is when a commit does not boot
                warn(f"the command ended with status {status}, but the sweep is complete")
        elif status:
            raise Failure(f"the command of --run ended with status {status}", _AGAIN)
        elif not history:
            raise Failure(f"the command of --run brought back {_what_else(source)}", f"{_CONTRACT}\n{_AGAIN}")
        elif _attempts(history) == before == 0:
            raise Failure("the command of --run brought back no results", f"{_CONTRACT}\n{_AGAIN}")
        # The image alone knows which boots are done, so any other copy would have them made again.
        elif source != image or _attempts(history) <= before or history.position.hopeless:
            raise Failure(f"the command of --run came back early: {history.remarks()[-1]}", _AGAIN)
    return source


def results_so_far(image: Path, returned: Path, plan: str) -> History | None:
    """None if neither holds that sweep any more."""
    histories = (history for history in map(_read, (image, returned)) if history and history.plan.id == plan)
    return max(histories, key=_attempts, default=None)


def _run(command: str, image: Path, returned: Path) -> int:
    """The paths are never part of the shell's text. What the command prints is no result of ours."""
    script = command if _NAMES_THE_IMAGE.search(command) else f'{command.rstrip()} "$1"'
    paths = {"KMATRIX_IMAGE": str(image), "KMATRIX_RESULTS": str(returned)}
    say(f"Running the command of --run on {shlex.quote(str(image))}")
    # It may ask someone to carry a stick over.
    stdin = subprocess.DEVNULL if sys.__stdin__ is None else 0
    arguments = ["sh", "-c", "--", script, "sh", str(image)]
    with process.start(arguments, env=os.environ | paths, stdin=stdin, stdout=2, stderr=2) as child:
        return child.wait()


def _attempts(history: History | None) -> int:
    return len(history.recorded_boots) if history else 0


def _read(source: Path) -> History | None:
    try:
        return load_history(source)
    except BadInput:
        return None


def _furthest(image: Path, returned: Path, plan: str) -> tuple[Path, History | None]:
    """The copy of this sweep that has come furthest. If none has begun, one that is something else."""
    found = {source: _read(source) for source in (image, returned) if source.exists()}
    ours = {source: history for source, history in found.items() if history and history.plan.id == plan}
    best = max(ours, key=lambda source: (ours[source].complete, _attempts(ours[source])), default=image)
    if not _attempts(ours.get(best)) and (others := [source for source in found if source not in ours]):
        return others[0], None
    return best, ours.get(best)


def _what_else(source: Path) -> str:
    if not source.exists():
        return f"nothing, and {source} is gone"
    return (
        f"the results of another sweep in {source}" if _read(source) else f"no readable results in {source}"
    )
