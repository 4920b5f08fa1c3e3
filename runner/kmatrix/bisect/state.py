"""What a bisection keeps in its output folder. The file is replaced whole, before each deed and after it."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from kmatrix.bisect.evidence import Batch
from kmatrix.host import files
from kmatrix.host.errors import BadInput

STATE = "bisect.json"
_LOCK = ".bisect.lock"
_ELSEWHERE = "Name another folder with -o. Kernels that were compiled are in the cache, and will be reused."


@dataclass
class CommitBuild:
    """Either the digest of a commit's code, or why it does not build."""

    code: str = ""
    error: str = ""


@dataclass
class StoredSweep:
    """`name` is that of its image and of its folder of results. `lost` tells why commits gave no figure.

    A `void` sweep says more of the machine than of the commits. A `profile` is no part of the search.
    `plan` is the ID of the image, once that is built.
    """

    name: str
    batch: Batch
    profile: bool = False
    status: Literal["planned", "done", "void"] = "planned"
    plan: str = ""
    boots: int = 0
    clock: str = ""
    lost: dict[str, str] = field(default_factory=dict)


@dataclass
class BisectState:
    """`asked` is all that has to stay the same from one run to the next."""

    asked: dict[str, str]
    format: Literal[1] = 1
    builds: dict[str, CommitBuild] = field(default_factory=dict)
    sweeps: list[StoredSweep] = field(default_factory=list)

    @property
    def done(self) -> list[StoredSweep]:
        return [sweep for sweep in self.sweeps if sweep.status == "done" and not sweep.profile]

    @property
    def boots(self) -> int:
        return sum(sweep.boots for sweep in self.sweeps)

    def save(self, folder: Path) -> None:
        text = json.dumps(_ADAPTER.dump_python(self, mode="json"), indent=1)
        files.replace(folder / STATE, [f"{text}\n".encode()])


_ADAPTER = TypeAdapter(BisectState)


@contextlib.contextmanager
def opened(folder: Path, asked: Mapping[str, str]) -> Iterator[BisectState]:
    """The folder's bisection, or a new one. No other kmatrix can work on it until the block ends."""
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is not a folder", "Name a new one with -o.")
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / _LOCK).open("a") as lock:
        files.claim(lock.fileno(), folder)
        state = _read(folder) or BisectState(dict(asked))
        if changed := [name for name in {**asked, **state.asked} if state.asked.get(name) != asked.get(name)]:
            if state.done:
                raise BadInput(f"{folder} holds another bisection, {_unlike(state, changed)}", _ELSEWHERE)
            # Nothing was learnt yet, so this is the same attempt with a mistake mended.
            void = [StoredSweep(sweep.name, sweep.batch, status="void") for sweep in state.sweeps]
            state = BisectState(dict(asked), sweeps=void)
        state.save(folder)
        yield state


def _read(folder: Path) -> BisectState | None:
    try:
        return _ADAPTER.validate_python(json.loads((folder / STATE).read_bytes()))
    except FileNotFoundError:
        if taken := next(folder.glob("sweep-[0-9][0-9]*"), None):
            raise BadInput(f"{folder} has {taken.name}, but no {STATE}", _ELSEWHERE) from None
        return None
    except ValueError:
        raise BadInput(f"{folder / STATE} is damaged, or is not this version's", _ELSEWHERE) from None


def _unlike(state: BisectState, changed: list[str]) -> str:
    def told(name: str) -> str:
        if not name.startswith("--"):
            return f"another {name}"
        return f"{name} {value}".removesuffix(" True") if (value := state.asked.get(name)) else f"no {name}"

    return f"with {' and '.join(map(told, changed))}"
