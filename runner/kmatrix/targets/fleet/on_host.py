"""What the playbook runs on a host. The host alone knows whether it has begun, whatever a controller thinks.

All of it lies in one folder, which is also the virtual environment that runs this.
"""

import contextlib
import fcntl
import io
import json
import os
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

from kmatrix.agent.machines.installed.state import boot_id
from kmatrix.formats.encoding import codec
from kmatrix.host import files
from kmatrix.host.errors import BadInput, Failure
from kmatrix.results.collect import collect
from kmatrix.results.history import History
from kmatrix.results.opening import COLLECTED_JOURNAL, load_history
from kmatrix.targets.fleet import ways
from kmatrix.targets.fleet.messages import Answer, Contents, FleetOrder, as_line

CONTENTS = "contents.json"
# The members of a JSON object, which the playbook passes on without reading them.
_IDENTITY = "identity"
# The last of "rehearse", "start" and "cancel" that was carried out.
_TOLD = "told"


class Installation:
    def __init__(self, home: Path, order: FleetOrder, name: str) -> None:
        self._home, self._order, self._name = home, order, name
        self._way = ways.way_of(home)

    def adopt(self) -> Answer:
        """Before the folder takes its place."""
        contents = codec.decode(Contents, (self._home / CONTENTS).read_bytes())
        self._way.adopt(contents.hosts)
        identity = {"fleet": self._order.fleet, "name": self._name, "parcel": contents.id}
        (self._home / _IDENTITY).write_text(json.dumps(identity)[1:-1] + "\n")
        os.sync()
        return self.look()

    def look(self) -> Answer:
        answer = codec.decode(Answer, b"{%s}" % (self._home / _IDENTITY).read_bytes())
        answer = replace(answer, boot=boot_id(), python="{}.{}".format(*sys.version_info))
        if not (told := self._told()):
            return replace(answer, state="ready")
        # In this order, so that a sweep which ends in between is not taken for one that stopped.
        under_way = self._way.under_way()
        try:
            history = self._history()
        except BadInput:  # the journal is ruined, which the controller tells once it has the copy
            return replace(answer, state="running" if under_way else "over")
        if not under_way and (not history or history.waiting):
            return replace(answer, state="ready")
        if history:
            position = history.position
            answer = replace(answer, done=position.finished, total=position.total, proven=_proven(history))
        if under_way or not history:
            return replace(answer, state="running")
        if told == "rehearse" and answer.proven and not history.complete:
            return replace(answer, state="rehearsed")
        return replace(answer, state="over")

    def check(self) -> Answer:
        if (answer := self._own()).state != "ready":
            return answer
        with contextlib.redirect_stderr(io.StringIO()) as said:
            detail, warnings = self._way.run(self._name, self._order.options, rehearse=False, dry_run=True)
        told = (line.removeprefix("warning: ") for line in said.getvalue().splitlines())
        return replace(answer, detail=detail, warnings=(*warnings, *told))

    def rehearse(self) -> Answer:
        return self._go("rehearse", ("ready",))

    def start(self) -> Answer:
        return self._go("start", ("ready", "rehearsed"))

    def _go(self, step: str, fit: tuple[str, ...]) -> Answer:
        if (answer := self._own()).state not in fit:
            return answer
        before = self._told()
        self._note(step)
        try:
            self._way.run(self._name, self._order.options, rehearse=step == "rehearse", dry_run=False)
        except Exception:
            self._note(before)
            raise
        return replace(answer, state="running")

    def cancel(self) -> Answer:
        if self._own().state in ("running", "rehearsed"):
            self._note("cancel")
            self._way.cancel()
        return self.look()

    def pack(self) -> Answer:
        if (answer := self._own()).state != "over":
            raise Failure("its sweep is not over")
        results = self._home / ways.RESULTS
        try:
            collect(self._way.journal, results)
        except Failure:
            # What is left of a ruined journal travels too.
            if not (results / COLLECTED_JOURNAL).exists():
                raise
        # A controller may be fetching the one that is there.
        if not (packed := self._home / "results.zip").exists():
            Path(shutil.make_archive(str(self._home / "packing"), "zip", results)).replace(packed)
        return answer

    def withdraw(self) -> Answer:
        return self._remove("ready")

    def remove(self) -> Answer:
        return self._remove("ready", "over")

    def _remove(self, *fit: str) -> Answer:
        if self._own().state not in fit:
            raise Failure(f"{self._home} holds a sweep whose results were not collected")
        self._way.tidy()
        # The playbook deletes it under that name, and does so again if it is interrupted.
        self._home.rename(f"{self._home}-{self._order.fleet}.{os.urandom(4).hex()}")
        return Answer("bare")

    def _own(self) -> Answer:
        answer = self.look()
        if (answer.fleet, answer.name) != (self._order.fleet, self._name):
            raise Failure(f"{self._home} belongs to another fleet, or to another name for this machine")
        return answer

    def _told(self) -> str:
        return (self._home / _TOLD).read_text() if (self._home / _TOLD).exists() else ""

    def _note(self, step: str) -> None:
        files.replace(self._home / _TOLD, [step.encode()])

    def _history(self) -> History | None:
        return load_history(self._way.journal) if self._way.journal.exists() else None


def _proven(history: History) -> bool:
    return any(
        recorded.status == "ok" and not any(part.result.error for part in recorded.measured)
        for recorded in history.recorded_boots
    )


def main() -> int:
    order, name, step = sys.argv[1:]
    home = Path(sys.prefix)
    # The controller may be killed, and takes the terminal with it. What has begun is to be finished.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    os.environ["XDG_CACHE_HOME"] = str(home / ways.CACHE)
    os.umask(0o022)
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            fcntl.flock(os.open(home, os.O_RDONLY), fcntl.LOCK_EX)
            installation = Installation(home, codec.decode(FleetOrder, order.encode()), name)
            answer: Answer = getattr(installation, step)()
    except Failure as failure:
        answer = Answer(error=f"{failure}\n{failure.hint}".strip())
    except OSError as error:
        answer = Answer(error=f"{error.filename}: {error.strerror}" if error.filename else str(error))
    print(f"\n{as_line(answer)}")
    return 1 if answer.error else 0


if __name__ == "__main__":
    sys.exit(main())
