"""What was active, what went wrong, and what it takes to repeat the run."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from kmatrix.formats.words import size
from kmatrix.report.confounds import active
from kmatrix.report.document import Block, Bullets, Grid, Log, Paragraph, Row, facts
from kmatrix.report.names import assignments
from kmatrix.report.samples import Boot, CellName, Samples
from kmatrix.report.wording import counted, figure, listed
from kmatrix.results.history import RecordedBoot

_LOSSES_SHOWN = 10
_SHORT_LOG = 5


def overview(samples: Samples) -> str:
    count = Counter(boot.status if boot.recorded else "from a CSV, not verified" for boot in samples.boots)
    boots = ", ".join(f"{number} {'verified' if kind == 'ok' else kind}" for kind, number in count.items())
    rounds, hosts = {boot.round for boot in samples.boots}, {boot.host for boot in samples.boots}
    text = f"{counted(len(samples.boots), 'boot')} in {counted(len(rounds), 'round')}"
    text += f" on {len(hosts)} hosts" if len(hosts) > 1 else ""
    text += f" ({boots})." if boots else "."
    if any(history.running for history in samples.histories):
        text += " The sweep is running."
    elif not all(history.complete for history in samples.histories):
        text += " The sweep is unfinished."
    if cpus := listed(boot.cpu for boot in samples.boots if boot.cpu):
        virtual = any(
            boot.recorded.facts.virtual for boot in samples.boots if boot.recorded and boot.recorded.facts
        )
        text += f" CPU: {cpus}{', in a virtual machine' if virtual else ''}."
    return text


def _each(values: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(filter(None, values)))


def _on(recorded: RecordedBoot) -> list[str]:
    return [f"{name} ({mode})" if mode else name for name, mode in active(recorded).items()]


def vulnerable(recorded: RecordedBoot, samples: Samples) -> list[str]:
    """The flaws by the kernel's names for them, also any that the mitigation table does not know."""
    files = recorded.facts.vulnerabilities if recorded.facts else {}
    found = [samples.flaws.get(name, name) for name, state in recorded.states.items() if state.vulnerable]
    found += [name for name, text in files.items() if text.startswith("Vulnerable")]
    return list(dict.fromkeys(found))


def _by_cell(samples: Samples) -> dict[str, list[RecordedBoot]]:
    verified, rank = samples.verified(), {cell: place for place, cell in enumerate(samples.cells)}
    several = len({cpu for cpu, _ in verified}) > 1
    return {
        f"{cell} on {cpu}" if several else str(cell): verified[cpu, cell]
        for cpu, cell in sorted(verified, key=lambda key: (key[0], rank[key[1]]))
    }


def variants(samples: Samples) -> Iterator[Block]:
    cells = _by_cell(samples)
    every = [recorded for recorded_boots in cells.values() for recorded in recorded_boots]
    lists: dict[str, Callable[[RecordedBoot], list[str]]] = {
        "active": _on,
        "left vulnerable": lambda recorded: vulnerable(recorded, samples),
    }
    always = {
        label: sorted(set.intersection(*(set(names(recorded)) for recorded in every)))
        if len(cells) > 1
        else []
        for label, names in lists.items()
    }
    if any(always.values()):
        yield facts("In every cell", {label: ", ".join(names) for label, names in always.items()})
    for name, recorded_boots in cells.items():
        told = {
            "parameters": _each(" ".join(recorded.cell.parameters) or "none" for recorded in recorded_boots)
        }
        told["sysctls"] = " ".join(f"{key}={value}" for key, value in recorded_boots[0].cell.sysctls.items())
        for label, names in lists.items():
            own = (
                ", ".join(n for n in names(recorded) if n not in always[label]) for recorded in recorded_boots
            )
            told[label] = _each(text or ("nothing more" if always[label] else "nothing") for text in own)
        yield facts(f"{name} ({counted(len(recorded_boots), 'verified boot')})", told)


def states(samples: Samples) -> Iterator[Block]:
    """Each mitigation in each cell, and then the kernel's own words."""
    cells = _by_cell(samples)
    names = dict.fromkeys(
        name for recorded_boots in cells.values() for recorded in recorded_boots for name in recorded.states
    )

    def state(name: str, recorded_boots: list[RecordedBoot]) -> str:
        found = (recorded.states[name] for recorded in recorded_boots if name in recorded.states)
        return _each(f"{s.status} ({s.mode})" if s.mode else s.status for s in found)

    kernels: dict[str, list[list[RecordedBoot]]] = {}
    for name, recorded_boots in cells.items() if names else ():
        cell = recorded_boots[0].cell
        kernels.setdefault(f"Kernel {cell.kernel}{name.removeprefix(cell.name)}", []).append(recorded_boots)
    for caption, columns in kernels.items():
        rows = [Row([name, *(state(name, recorded_boots) for recorded_boots in columns)]) for name in names]
        yield Grid(caption, ("", *(recorded_boots[0].cell.variant for recorded_boots in columns)), rows)
    for name, recorded_boots in cells.items():
        seen = [recorded.facts for recorded in recorded_boots if recorded.facts]
        lines = [f"{file}: {text}" for one in seen for file, text in one.vulnerabilities.items()]
        yield Log(f"What {name} said of itself", "\n".join([seen[0].cmdline, "", *dict.fromkeys(lines)]))


def losses(samples: Samples, everything: bool, logs: bool) -> Iterator[Block]:
    """Boots that were lost in the same way come once, with the log of the last."""
    found: dict[tuple[CellName, str], list[tuple[Boot, str]]] = {}
    for boot in samples.boots:
        if not boot.recorded:
            continue
        if not boot.counted:
            found.setdefault((boot.cell, f"{boot.status}: {boot.recorded.reason}"), []).append(
                (boot, boot.recorded.log)
            )
        for part in boot.recorded.measured:
            if part.result.error:
                problem = f"{part.result.workload} failed: {part.result.error}"
                found.setdefault((boot.cell, problem), []).append((boot, part.result.output + part.log))
    several = len({boot.host for boot in samples.boots}) > 1
    shown = list(found.items())[: None if everything else _LOSSES_SHOWN]
    for (cell, problem), cases in shown:
        when = listed(f"{boot.round} on {boot.host}" if several else boot.round for boot, _ in cases)
        times = f" ({len(cases)} times)" if len(cases) > 1 else ""
        caption = f"{cell}, round {when}{times}, {problem}"
        log = next((log.strip() for _, log in reversed(cases) if log.strip()), "")
        if log and (logs or cases[0][0].status != "unverified"):
            yield Log(caption, log if logs else "\n".join(log.splitlines()[-_SHORT_LOG:]))
        else:
            yield Bullets([caption])
    if len(found) > len(shown):
        yield Paragraph(f"Use --all to list {len(found) - len(shown)} more.")


def _machines(samples: Samples) -> Iterator[Block]:
    hosts: dict[str, list[RecordedBoot]] = {}
    for boot in samples.boots:
        if boot.recorded and boot.recorded.facts:
            hosts.setdefault(boot.host, []).append(boot.recorded)
    for host, recorded_boots in hosts.items():
        seen = [recorded.facts for recorded in recorded_boots if recorded.facts]
        flags = {flag for one in seen for flag in one.cpu_flags}
        pcid = ", ".join(f"{'' if flag in flags else 'no '}{flag.upper()}" for flag in ("pcid", "invpcid"))
        told = {
            "CPU": _each(one.cpu_model for one in seen),
            "features": pcid,
            "size": f"{counted(max(one.cpus_online for one in seen), 'CPU')}, {size(seen[0].memory)}",
            "microcode": _each(one.microcode for one in seen),
            "clocksource": _each(one.clocksource for one in seen),
            "governor": _each(one.governor for one in seen),
            "turbo": _each("on" if one.turbo else "off" for one in seen if one.turbo is not None),
        }
        yield facts(f"Host {host}", told)


def _kernels(samples: Samples) -> Iterator[Block]:
    builds: dict[tuple[str, str, str], list[CellName]] = {}
    told = {}
    for cell in (cell for history in samples.histories for cell in history.plan.cells):
        key = cell.kernel, cell.info.release, cell.info.image_sha256
        builds.setdefault(key, []).append(CellName(cell.kernel, cell.variant))
        origin = {name: value for name, value in cell.info.origin.items() if "sha256" not in name}
        told[key] = {"release": cell.info.release, "compiler": cell.info.compiler, **origin}
    uses = Counter(key[0] for key in builds)
    for key, cells in builds.items():
        which = f" for {listed(cell.variant for cell in cells)}" if uses[key[0]] > 1 else ""
        yield facts(f"Kernel {key[0]}{which}", told[key])


def _workloads(samples: Samples, everything: bool) -> Iterator[Block]:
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
            told["parameters"] = assignments(specs[name].parameters) if everything else ""
            told["packages"] = assignments(specs[name].packages)
        if any(told.values()):
            yield facts(f"Workload {name}", told)


def setup(samples: Samples, everything: bool) -> Iterator[Block]:
    yield from _machines(samples)
    yield from _kernels(samples)
    yield from _workloads(samples, everything)
    for plan in {history.plan.id: history.plan for history in samples.histories}.values():
        rootfs = (
            value if key == "name" else f"{key} {value}"
            for key, value in plan.rootfs.items()
            if everything or "sha256" not in key
        )
        told = {"root file system": ", ".join(rootfs), "kmatrix": plan.kmatrix, "seed": str(plan.seed)}
        yield facts(f"Image {plan.id[:12]}", told)
        if everything:
            hashes = (
                f"{cell.name} {what}: {value}"
                for cell in plan.cells
                for what, value in (
                    ("image", cell.info.image_sha256),
                    ("configuration", cell.info.config_sha256),
                    *((key, value) for key, value in cell.info.origin.items() if "sha256" in key),
                )
                if value
            )
            yield Log("Its matrix file", plan.matrix)
            yield Log("SHA-256 hashes", "\n".join(hashes))
