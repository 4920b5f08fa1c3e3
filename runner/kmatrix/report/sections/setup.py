"""What it takes to repeat the run: hosts, kernels, workloads and images."""

from collections import Counter
from collections.abc import Iterable, Iterator

from kmatrix.formats.plan import Cell, Plan
from kmatrix.formats.text.words import counted, size
from kmatrix.report.public import PublicSamples
from kmatrix.report.samples import Samples
from kmatrix.report.sections import resets
from kmatrix.report.sections.document import Block, Log, facts
from kmatrix.report.wording import assignments, distinct, figure, listed
from kmatrix.results.history import RecordedBoot


def _machines(samples: Samples) -> Iterator[Block]:
    hosts: dict[str, list[RecordedBoot]] = {}
    for boot in samples.boots:
        if boot.recorded and boot.recorded.facts:
            hosts.setdefault(boot.host, []).append(boot.recorded)
    for host, boots in hosts.items():
        seen = [recorded.facts for recorded in boots if recorded.facts]
        flags = {flag for one in seen for flag in one.cpu_flags}
        pcid = ", ".join(f"{'' if flag in flags else 'no '}{flag.upper()}" for flag in ("pcid", "invpcid"))
        told = {
            "CPU": distinct(one.cpu_model for one in seen),
            "features": pcid,
            "size": f"{counted(max(one.cpus_online for one in seen), 'CPU')}, {size(seen[0].memory)}",
            "microcode": distinct(one.microcode for one in seen),
            "clocksource": distinct(one.clocksource for one in seen),
            "governor": distinct(one.governor for one in seen),
            "turbo": distinct("on" if one.turbo else "off" for one in seen if one.turbo is not None),
            "lockdown": distinct(one.lockdown or "none" for one in seen if any(f.lockdown for f in seen)),
        }
        yield facts(f"Host {host}", told)


def _builds(cells: Iterable[Cell]) -> Iterator[tuple[str, Cell]]:
    """Each once, with a cell that boots it. Those of one kernel are named after their variants."""
    builds: dict[tuple[str, str, str], list[Cell]] = {}
    for cell in cells:
        builds.setdefault((cell.kernel, cell.info.release, cell.info.image_sha256), []).append(cell)
    uses = Counter(kernel for kernel, *_ in builds)
    for (kernel, *_), own in builds.items():
        yield kernel + (f" for {listed(cell.variant for cell in own)}" if uses[kernel] > 1 else ""), own[-1]


def _kernels(samples: Samples) -> Iterator[Block]:
    for name, cell in _builds(cell for history in samples.histories for cell in history.plan.cells):
        origin = {key: value for key, value in cell.info.origin.items() if "sha256" not in key}
        told = {"release": cell.info.release, "compiler": cell.info.compiler, **origin}
        yield facts(f"Kernel {name}", told)


def _workloads(samples: Samples) -> Iterator[Block]:
    parts = [part for b in samples.boots if b.recorded and b.counted for part in b.recorded.measured]
    specs = {spec.name: spec for history in samples.histories for spec in history.plan.workloads}
    for name in dict.fromkeys([*(part.result.workload for part in parts), *specs]):
        own = [part for part in parts if part.result.workload == name]
        keys = dict.fromkeys(key for part in own for key in part.result.notes)
        told = {key: listed((p.result.notes[key] for p in own if key in p.result.notes), 3) for key in keys}
        for key, label, unit in (("temperature_c", "temperature", "C"), ("energy_j", "energy a run", "J")):
            if values := [part.sensors[key] for part in own if part.sensors.get(key, 0) > 0]:
                ends = dict.fromkeys(figure(value, 3) for value in (min(values), max(values)))
                told[label] = f"{' to '.join(ends)} {unit}"
        if events := [part.sensors["throttle_events"] for part in own if "throttle_events" in part.sensors]:
            told["throttling"] = counted(round(sum(events)), "event")
        if name in specs:
            told["parameters"] = assignments(specs[name].parameters)
            told["packages"] = assignments(specs[name].packages)
        if any(told.values()):
            yield facts(f"Workload {name}", told)


def _hashes(plan: Plan) -> Iterator[str]:
    for name, cell in _builds(plan.cells):
        hashes = {"image": cell.info.image_sha256, "configuration": cell.info.config_sha256}
        for key, value in cell.info.origin.items():
            if "sha256" in key:
                hashes[key.removesuffix("sha256").strip("_ ") or "source"] = value
        yield from (f"{name}, {what}: {value}" for what, value in hashes.items() if value)


def setup(samples: Samples) -> Iterator[Block]:
    yield from _machines(samples)
    yield from resets.section(samples.histories)
    yield from _kernels(samples)
    yield from _workloads(samples)
    plans = {history.plan.id: history.plan for history in samples.histories}
    for plan in () if isinstance(samples, PublicSamples) else plans.values():
        rootfs = (value if key == "name" else f"{key} {value}" for key, value in plan.rootfs.items())
        told = {"root file system": ", ".join(rootfs), "kmatrix": plan.kmatrix, "seed": str(plan.seed)}
        yield facts(f"Image {plan.id[:12]}", told)
        yield Log("Its matrix file", plan.matrix)
        yield Log("SHA-256 hashes", "\n".join(_hashes(plan)))
