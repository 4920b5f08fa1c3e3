"""One workload's profile, from mounting perf to the record."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import replace

from kmatrix.agent.workloads.profile import samples
from kmatrix.agent.workloads.profile.perf import NoProfile, Perf, UnfitEvent, command
from kmatrix.agent.workloads.profile.work import work_done
from kmatrix.agent.workloads.run import mount_pack
from kmatrix.agent.workloads.steps import Sampler
from kmatrix.formats.counting import clock_of
from kmatrix.formats.encoding import codec
from kmatrix.formats.encoding.stacks import CPU_CLOCK, CYCLES, fold
from kmatrix.formats.journal import BLOCK
from kmatrix.formats.records import Facts, Profiled
from kmatrix.formats.workloads import PROFILE_SIZE, Result, Workload
from kmatrix.linux import sysfs
from kmatrix.linux.facts import read_facts
from kmatrix.linux.modules import drivers

Run = Callable[[Workload, Sampler], Result]

MOST_SAMPLES = 200_000
# Any guess will do, since all cells have the same.
_CYCLES_A_NANOSECOND = 3
_SETTINGS = "/proc/sys/kernel"
_NEEDED = {f"{_SETTINGS}/perf_event_paranoid": "CONFIG_PERF_EVENTS", "/proc/kallsyms": "CONFIG_KALLSYMS"}


def profile(workload: Workload, seconds: float, disk: str, folder: str, run: Run) -> Profiled:
    """Never raises: the record's `error` tells. `seconds` is what the timed pass took. perf goes in `folder`.

    `run` has to fork, since a workload's end is the end of all children of the process that runs it.
    """
    try:
        with contextlib.ExitStack() as undo:
            for path, option in _NEEDED.items():
                if not sysfs.exists(path):
                    raise NoProfile(f"the kernel lacks {option}")
            assert workload.perf
            drivers.load("loop", "squashfs")
            mount_pack(undo, disk, workload.perf, folder)
            again, facts = replace(workload, keep=()), read_facts()
            # A hypervisor can offer a counter that does not open, never interrupts, or is too slow to read.
            if sysfs.children("/sys/bus/event_source/devices", "cpu"):
                with contextlib.suppress(UnfitEvent):
                    return _sampled(again, folder, CYCLES, period(CYCLES, facts, seconds), run)
            # On an idle CPU no tick starts the count afresh, so it would soon be throttled.
            with _setting("perf_event_max_sample_rate", str(10**7)):
                return _sampled(again, folder, CPU_CLOCK, period(CPU_CLOCK, facts, seconds), run)
    except NoProfile as reason:
        return Profiled(workload.name, str(reason)[:600])
    except Exception as error:
        return Profiled(workload.name, f"perf could not be used: {str(error) or repr(error)}"[:600])


def period(event: str, facts: Facts, seconds: float) -> int:
    """Between two samples on a CPU, in the event's unit.

    Sampling slows the workload, which cancels out between cells only if they have the same rate. So that
    follows the workload's length only where it is low.
    """
    if clock_of(facts) == "instructions":
        rate = 20_000
    else:
        # An emulator takes a hundred times as long over a sample.
        rate = 2000 if facts.virtual and event == CPU_CLOCK else 10_000
    nanoseconds = 1e9 * max(1 / rate, seconds * facts.cpus_online / MOST_SAMPLES)
    # Or boots that run the same instructions would have the same samples, and their errors would not show.
    with open("/dev/urandom", "rb", buffering=0) as random:
        nanoseconds *= 1 + random.read(1)[0] / 25_000
    return round(nanoseconds * (_CYCLES_A_NANOSECOND if event == CYCLES else 1))


def _sampled(workload: Workload, folder: str, event: str, between: int, run: Run) -> Profiled:
    with contextlib.ExitStack() as undo:
        try:
            perf = Perf(undo, command(folder), event, between)
        except NoProfile as reason:
            raise UnfitEvent(*reason.args) from None
        if (result := run(workload, perf)).error:
            raise NoProfile(f"the workload failed when it ran again under perf: {result.error}")
        data, commands, said = perf.finish()
    done = work_done(workload, result, commands, said)
    symbols = _symbols(tuple(line.split()[0] for line in sysfs.read("/proc/modules").splitlines()))
    used, stacks = samples.count(data, done.spans, symbols, perf.pid)
    if not stacks:
        raise UnfitEvent("its command was over before perf took a sample. Raise its repeat")
    cpus = os.sysconf("SC_NPROCESSORS_ONLN")
    record = Profiled(workload.name, "", used, between, cpus, done.by[:100], done.amounts, done.seconds)
    return replace(record, stacks=fold(stacks, PROFILE_SIZE - BLOCK - len(codec.encode(record))))


@functools.lru_cache(maxsize=1)
def _symbols(modules: tuple[str, ...]) -> samples.Symbols:
    """Read again only when other `modules` are loaded, since a distribution's kernel has 100,000 lines."""
    with _setting("kptr_restrict", "1"), open("/proc/kallsyms", "rb") as listing:
        return samples.Symbols(listing.read())


@contextlib.contextmanager
def _setting(name: str, value: str) -> Iterator[None]:
    before = sysfs.read(path := f"{_SETTINGS}/{name}")
    sysfs.write(path, value)
    try:
        yield
    finally:
        sysfs.write(path, before)
