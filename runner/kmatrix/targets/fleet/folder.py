"""The folder of a fleet: each host's results, and the little that the controller has to remember."""

import contextlib
import fcntl
import hashlib
import os
import urllib.parse
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kmatrix.formats.encoding import codec
from kmatrix.host import files
from kmatrix.host.console import say
from kmatrix.host.errors import BadInput, Failure
from kmatrix.results.opening import FLEET_HOSTS, FLEET_PRIVATE
from kmatrix.targets.fleet.messages import Contents, FleetOrder, HostOptions

REPORT = "report.html"
_LONGEST_NAME = 200


@dataclass(frozen=True)
class Memory:
    """`source` is the digest of what is swept. `rehearsing` names the host that goes first, and
    `rehearsed` is whether any host has finished a boot that counts.

    A host is among the `started` from before it is told to start. The `lost` ones were given up on, and the
    `tidy` ones hold nothing of ours any more. `twins` maps a machine's second name to its first.
    """

    fleet: str
    source: str = ""
    parcel: Contents | None = None
    rehearsing: str = ""
    rehearsed: bool = False
    started: tuple[str, ...] = ()
    lost: tuple[str, ...] = ()
    tidy: tuple[str, ...] = ()
    twins: dict[str, str] = field(default_factory=dict)


class FleetFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._private = path, path / FLEET_PRIVATE
        self.parcel, self._file = self._private / "parcel.tar.gz", self._private / "memory.json"
        self._cancel = self._private / "cancel"
        self.memory = Memory(os.urandom(6).hex())

    @contextlib.contextmanager
    def taken(self, *, cancel: bool) -> Iterator[None]:
        """Only one controller works in it. One that is to `cancel` has any other give way."""
        if not self._private.is_dir():
            if cancel:
                raise BadInput(f"{self.path} is not the folder of a fleet", "Give the -o that started it.")
            if self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
                raise BadInput(f"{self.path} is a file, or holds other files", "Name a new folder.")
        self._private.mkdir(0o700, parents=True, exist_ok=True)
        with (self._private / "lock").open("a") as lock:
            if cancel:
                self._cancel.touch()
                try:
                    files.claim(lock.fileno(), self.path)
                except Failure:
                    say(f"Waiting for the kmatrix that works in {self.path} to give way")
                    fcntl.flock(lock, fcntl.LOCK_EX)
            else:
                files.claim(lock.fileno(), self.path)
            self._cancel.unlink(missing_ok=True)
            if self._file.exists():
                try:
                    self.memory = codec.decode(Memory, self._file.read_bytes())
                except ValueError:
                    raise BadInput(f"{self._file} is damaged", "Restore it, or name a new folder.") from None
            files.replace(self._file, [codec.encode(self.memory)])
            yield

    @property
    def cancel_waits(self) -> bool:
        return self._cancel.exists()

    def remember(self, **changes: Any) -> None:
        """Durable once it returns."""
        if (memory := replace(self.memory, **changes)) != self.memory:
            files.replace(self._file, [codec.encode(memory)])
            self.memory = memory

    def write_order(self, options: HostOptions) -> None:
        files.replace(self._private / "order.json", [codec.encode(FleetOrder(self.memory.fleet, options))])

    def results(self, name: str) -> Path:
        """Any name gives a folder of its own, directly in `hosts`."""
        spelt = urllib.parse.quote(name, safe="+@,=", errors="surrogateescape")
        spelt = f"%2E{spelt[1:]}" if spelt.startswith(".") else spelt
        if len(spelt) > _LONGEST_NAME:
            spelt = f"{spelt[:_LONGEST_NAME]}-{_digest(name)[:16]}"
        return self.path / FLEET_HOSTS / spelt

    def take_in(self, name: str) -> bool:
        """Unpack what the playbook has fetched. Whether the host's results are here, whole and durable."""
        archive, target = self._private / "fetched" / f"{_digest(name)}.zip", self.results(name)
        if target.exists() or not archive.exists():
            return target.exists()
        files.remove_tree(partial := self._private / "unpacking")
        try:
            with zipfile.ZipFile(archive) as packed:
                packed.extractall(partial)
        except (zipfile.BadZipFile, zlib.error, EOFError):  # the fetch was cut off
            archive.unlink()
            return False
        for path in (*partial.rglob("*"), partial):
            files.flush(path)
        target.parent.mkdir(exist_ok=True)
        partial.rename(target)
        for path in (target.parent, self.path):
            files.flush(path)
        # By its name the playbook knows that the host may be cleared.
        os.truncate(archive, 0)
        return True


def _digest(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()
