"""How long a boot takes, as far as `try` or an earlier sweep has shown. The cache keeps what they showed."""

import contextlib
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kmatrix.formats.encoding import codec
from kmatrix.formats.workloads import Workload
from kmatrix.host import cache, files
from kmatrix.host.errors import Failure
from kmatrix.results.history import History

# `try` boots nothing, so this is a guess, in seconds.
KEXEC_ALLOWANCE = 15


@dataclass(frozen=True)
class Timing:
    """`source` follows the word "from"."""

    seconds: float
    source: str


def remember_try(workload: Workload, seconds: float) -> None:
    _store("try", [workload], Timing(seconds, ""))


def remember_sweep(history: History) -> None:
    if timing := shown_by(history, history.plan.workloads):
        _store("virtual" if _virtual(history) else "sweep", history.plan.workloads, timing)


def shown_by(history: History, workloads: Sequence[Workload]) -> Timing | None:
    """None unless a boot of that sweep ran just these workloads, ran them well, and measured time."""
    boots = [
        (recorded.ended.time - recorded.attempt.time, recorded.facts.cpu_model)
        for recorded in history.recorded_boots
        if recorded.ended and recorded.facts and recorded.status != "failed"
        if not any(part.result.error for part in recorded.measured)
    ]
    if not boots or history.counts_instructions or _key(history.plan.workloads) != _key(workloads):
        return None
    position, (times, cpus) = history.position, zip(*boots, strict=True)
    seconds = max(0.0, statistics.fmean(times)) + position.progress.between / max(position.finished, 1)
    place = f"{' in a virtual machine' * _virtual(history)} on {cpus[-1] or 'an unknown CPU'}"
    return Timing(seconds, f"an earlier sweep{place}")


def of_a_boot(workloads: Sequence[Workload]) -> Timing | None:
    """A virtual machine comes last, since an emulated one says little about hardware."""
    tried = [timing.seconds * (1 + one.profile) for one in workloads if (timing := _tried(one))]
    source = f"`kmatrix try` on this machine, with {KEXEC_ALLOWANCE} s a boot for starting the kernel"
    by_try = Timing(sum(tried) + KEXEC_ALLOWANCE, source) if len(tried) == len(workloads) else None
    return _load("sweep", workloads) or by_try or _load("virtual", workloads)


def untried(workloads: Sequence[Workload]) -> list[str]:
    return [workload.name for workload in workloads if not _tried(workload)]


def _tried(workload: Workload) -> Timing | None:
    return _load("try", [replace(workload, profile=False)])


def of_a_sweep(boot: Timing, cells: int, rounds: int, budget: int) -> float:
    """On one host, in seconds. The first round runs whatever the budget."""
    whole = boot.seconds * cells * rounds
    return min(whole, max(budget, whole / rounds)) if budget else whole


def _virtual(history: History) -> bool:
    return any(recorded.facts and recorded.facts.virtual for recorded in history.recorded_boots)


def _key(workloads: Sequence[Workload]) -> str:
    """Of what a matrix says of them, which is known before any is built."""
    described = {}
    for one in workloads:
        by_image = one.image and one.steps.command == (one.image.entry_point,)
        steps = codec.encode(replace(one.steps, command=()) if by_image else one.steps)
        described[one.name] = steps.decode(), one.parameters, sorted(one.metrics), bool(one.scratch)
    return cache.key(described) + "-profiled" * any(one.profile for one in workloads)


def _folder() -> Path:
    return cache.root() / "durations"


def _path(kind: str, workloads: Sequence[Workload]) -> Path:
    return _folder() / f"{kind}-{_key(workloads)}"


def _store(kind: str, workloads: Sequence[Workload], timing: Timing) -> None:
    # Without a cache that can be written, `plan` merely has no estimate.
    with contextlib.suppress(OSError, Failure):
        path = _path(kind, workloads)
        path.parent.mkdir(parents=True, exist_ok=True)
        files.replace(path, [codec.encode(timing)])


def _load(kind: str, workloads: Sequence[Workload]) -> Timing | None:
    with contextlib.suppress(OSError, Failure, ValueError):
        return codec.decode(Timing, _path(kind, workloads).read_bytes())
    return None
