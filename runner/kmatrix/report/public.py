"""Makes the samples for a report that is safe to post, so that no section or format can show more.

Numbers, truth values and words from a fixed set stay. All other text is emptied, unless `_allowed` names its
field. So a field that is added to the journal stays private until someone decides otherwise.
"""

import functools
import re
import string
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields, is_dataclass, replace
from typing import Any, Literal, TypeVar, get_origin, get_type_hints

from kmatrix.formats.mitigations import ALL, AUTO, Rule, State
from kmatrix.formats.plan import Analysis, BootFiles, Cell, KernelInfo, Plan
from kmatrix.formats.records import LAUNCHER, Attempt, Ended, Facts, Measured, Progress, Started
from kmatrix.formats.text.words import counted
from kmatrix.formats.workloads import Metric, Result, Workload
from kmatrix.mitigations import cmdline, evidence, options
from kmatrix.mitigations.table import rules
from kmatrix.plan.table import load_table
from kmatrix.report.samples import CellName, MetricName, SampledBoot, Samples, first_name
from kmatrix.report.wording import listed
from kmatrix.results.history import History, RecordedBoot

T = TypeVar("T")

LEFT_OUT = (
    "the title and text of the matrix",
    "names and identities of hosts",
    "logs and error messages",
    "boot parameters other than those of built-in mitigations",
    "sysctls",
    "profiles",
    "workloads' parameters, notes and packages",
    "commands and addresses in the names of metrics",
    "sources, builders and hashes of kernels and images",
)
LEFT_OUT_IN_WORDS = f"This public report leaves out {'; '.join(LEFT_OUT[:-1])}; and {LEFT_OUT[-1]}."
# The agent's notes that make a figure doubtful. That there is one shows in any report.
DOUBTFUL_NOTES = ("unchecked",)
BUSY_UNITS = "busy units"
_WITHHELD = "the reason is left out"
_VERSION = r"\d+(?:\.\d+)+(?:-rc\d+)?"
# What the agent itself adds to the kernel's words as evidence.
_EVIDENCE = re.compile(
    r"(no )?CPU flag [a-z0-9_]+|active return thunk: [a-z0-9_]+|(not in the|the) configuration( is unknown)?"
    r"|on|off|forceoff|notsupported|notimplemented"
)
# The part of a metric's name that nobody chose: a tool put a command, a URL or a path there.
_UNCHOSEN = {
    "hyperfine": r"^(?![\w.+-]+$).+",
    "redis-benchmark": r"^(?![A-Z_\d]+( \(\w+ [\w ]+\))?\.\w+( \(\d+ clients, \d+ bytes\))?$)"
    r".+?(?=(\.rps|\.\w+_latency_ms)?$)",
    **dict.fromkeys(("go", "pgbench", "wrk"), r"(?<= \().+?(?=\)?$)"),
}
# A CSV does not say which tool wrote it.
_LIKE_A_COMMAND = r".*(://|(^|[ (])(~/|\.*/\w|--?[a-zA-Z])).*"


@dataclass
class PublicSamples(Samples):
    """`with_private_settings` are the cells that have more parameters or sysctls than it shows."""

    with_private_settings: set[CellName] = field(default_factory=set)


def public(samples: Samples) -> PublicSamples:
    sieve = _Sieve(samples)
    kept = {f.name: getattr(samples, f.name) for f in fields(samples)}
    kept = {name: value for name, value in kept.items() if isinstance(value, bool | int | float)}
    cells = (cell for history in samples.histories for cell in history.plan.cells)
    readings = {sieve.metric(metric): values for metric, values in samples.readings.items()}
    return PublicSamples(
        boots=list(map(sieve.boot, samples.boots)),
        readings=readings,
        cells=samples.cells,
        clock=samples.clock,
        compare=samples.compare,
        chosen_workloads=samples.chosen_workloads,
        analysis=sieve.sifted(samples.analysis),
        histories=list(map(sieve.sifted, samples.histories)),
        remarks=list(_remarks(samples, readings)),
        unlike_work=["Some boots did different work, and are left out or listed under a name with #"]
        * bool(samples.unlike_work),
        unusable={sieve.metric(m): list(map(sieve.boot, boots)) for m, boots in samples.unusable.items()},
        with_private_settings={
            CellName(cell.kernel, cell.variant)
            for cell in cells
            if cell.sysctls or sieve.parameters(cell.parameters) != cell.parameters
        },
        **kept,
    )


def _remarks(samples: Samples, metrics: Iterable[MetricName]) -> Iterable[str]:
    """The real ones can name files and settings, but that there is a doubt has to show."""
    names = [name for cell in samples.cells for name in cell]
    names += [name for metric in metrics for name in (metric.workload, metric.name)]
    if renamed := [name for name in names if first_name(name) != name]:
        yield (
            f"{listed(renamed)}: the same name stood for something else before. If that was in another "
            "sweep, drift can be in a figure that compares the two"
        )
    if samples.unread_hosts:
        yield f"the results of {counted(samples.unread_hosts, 'host')} cannot be read, and are left out"
    if samples.remarks:
        yield f"{counted(len(samples.remarks), 'warning')} about the inputs can only be read without --public"


def _letters(number: int) -> str:
    """A to Z, then AA."""
    return (_letters(number // 26 - 1) if number > 25 else "") + string.ascii_uppercase[number % 26]


def _part(pattern: str) -> Callable[[str], str]:
    """Keeps what the text begins with, as far as it has this form."""
    return lambda text: found[0] if (found := re.match(pattern, text)) else ""


def _keep(value: T) -> T:
    return value


def _withheld(text: str) -> str:
    return text and _WITHHELD


def _compiler(banner: str) -> str:
    kind, version = re.search("clang|gcc", banner), re.search(r"\d+\.\d+\.\d+", banner)
    return f"{kind[0]} {version[0]}" if kind and version else ""


@functools.cache
def _from_fixed_set(kind: type) -> set[str]:
    return {name for name, hint in get_type_hints(kind).items() if get_origin(hint) is Literal}


class _Sieve:
    def __init__(self, samples: Samples) -> None:
        self._table = table = load_table()
        ways = [
            (row.on or (), *row.ways_off, *(m.parameters for m in row.modes.values()))
            for row in table.values()
        ]
        switches = [cmdline.plain(word) for each in ways for words in each for word in words]
        self._keys = {ALL, *map(cmdline.key, switches)}
        values = [word.partition("=")[2] for word in switches] + [
            m for row in table.values() for m in row.modes
        ]
        self._values = {AUTO, *(part for value in values for part in value.split(","))}
        self._symbols = set(options.symbols(table))
        self._tools: dict[str, set[str]] = {}
        for spec in (spec for history in samples.histories for spec in history.plan.workloads):
            if spec.results:
                self._tools.setdefault(first_name(spec.name), set()).add(spec.results.format)
        self._names: dict[tuple[str, str], str] = {}
        self._hosts: dict[str, str] = {}
        self._numbers: dict[str, dict[str, int]] = {}
        self._done: dict[int, Any] = {}
        self._fields = self._allowed()
        for boot in samples.boots:
            self._host(boot.host)

    def _allowed(self) -> dict[type, dict[str, Callable[[Any], Any]]]:
        word, release = _part(r"[a-z0-9_-]+$"), _part(rf"{_VERSION}(?:-\d+\b)?")

        def words(given: Iterable[str]) -> tuple[str, ...]:
            return tuple(filter(word, given))

        def line(text: str) -> str:
            return " ".join(self.parameters(cmdline.split(text)))

        build, configuration = self._stand_in("build"), self._stand_in("config")
        return {
            History: {"stopped": _withheld},
            RecordedBoot: {"host": self._host, "reset": _withheld},
            Plan: {
                "id": self._stand_in("image"),
                "seed": lambda seed: 0,
                "hosts": lambda hosts: tuple(map(self._host, hosts)),
                "kmatrix": _part(_VERSION),
                "early_console": _withheld,
            },
            Analysis: dict.fromkeys((f.name for f in fields(Analysis)), _keep) | {"primary": self._primary},
            Rule: {"name": _keep, "file": _keep, "parts": lambda parts: ("",) * len(parts)},
            Cell: {
                "kernel": _keep,
                "variant": _keep,
                "parameters": self.parameters,
                "choices": _keep,
                "microcode": lambda revisions: {"": ()} if revisions else {},
            },
            KernelInfo: {
                "release": release,
                "compiler": _compiler,
                "image_sha256": build,
                "config_sha256": configuration,
                "options": lambda given: given and {s: v for s, v in given.items() if s in self._symbols},
            },
            BootFiles: {"cmdline": line},
            Workload: {"name": _keep, "image": lambda image: None},
            Progress: {"done": _keep, "spared": _keep, "lifted": _keep, "host": self._host},
            Started: {"machine": self._stand_in("machine")},
            Attempt: {
                "token": self._stand_in("boot"),
                "source": lambda source: source if source == LAUNCHER else "",
                "via_launcher": _withheld,
            },
            Facts: {
                "release": release,
                "compiler": _compiler,
                "cmdline": line,
                "config_sha256": configuration,
                "cpu_model": _keep,
                "cpu_vendor": _part("(GenuineIntel|AuthenticAMD|HygonGenuine)$"),
                "cpu_signature": word,
                "cpu_flags": words,
                "cpu_bugs": words,
                "microcode": _part("0x[0-9a-f]+$"),
                "vulnerabilities": _keep,
                "msrs": lambda values: {number: values[number] for number in words(values)},
                **dict.fromkeys(("smt_control", "clocksource", "governor", "lockdown"), word),
            },
            Measured: {"sensors": lambda values: {name: values[name] for name in words(values)}},
            Result: {"workload": _keep, "error": _withheld, "notes": self._notes},
            Metric: {"metric": _keep, "unit": _keep},
            Ended: {"reason": _withheld},
        }

    def _host(self, name: str) -> str:
        return name and self._hosts.setdefault(name, _letters(len(self._hosts)))

    def _stand_in(self, kind: str) -> Callable[[str], str]:
        """Equal texts get equal numbers, which is all that a comparison needs of them."""
        numbers = self._numbers.setdefault(kind, {})
        return lambda text: text and f"{kind}-{numbers.setdefault(text, len(numbers) + 1)}"

    def _name(self, workload: str, name: str) -> str:
        """A stand-in holds a space, so it is no name that a matrix could declare."""
        if (workload, name) not in self._names:
            own, stand_in = first_name(name), self._stand_in("command")
            tools = self._tools.get(first_name(workload))
            for pattern in (
                [p for tool, p in _UNCHOSEN.items() if tool in tools] if tools else [_LIKE_A_COMMAND]
            ):
                own = re.sub(pattern, lambda found: stand_in(found[0]).replace("-", " "), own, count=1)
            self._names[workload, name] = own + name.removeprefix(first_name(name))
        return self._names[workload, name]

    def metric(self, metric: MetricName) -> MetricName:
        return metric._replace(name=self._name(metric.workload, metric.name))

    def _primary(self, choices: Iterable[str]) -> tuple[str, ...]:
        parts = (choice.partition("/") for choice in choices)
        return tuple(workload + slash + self._name(workload, name) for workload, slash, name in parts)

    def _notes(self, notes: dict[str, str]) -> dict[str, str]:
        kept = {key: "the text is left out" for key in DOUBTFUL_NOTES if key in notes}
        if BUSY_UNITS in notes:
            kept[BUSY_UNITS] = ", ".join(map(self._stand_in("unit"), notes[BUSY_UNITS].split(", ")))
        return kept | ({"storage": self._stand_in("storage")(notes["storage"])} if "storage" in notes else {})

    def parameters(self, words: Iterable[str]) -> tuple[str, ...]:
        """Name and value both have to be a mitigation's."""
        return tuple(
            word
            for word in words
            if cmdline.key(word) in self._keys and self._values.issuperset(word.partition("=")[2].split(","))
        )

    def boot(self, boot: SampledBoot) -> SampledBoot:
        shown = self.parameters(boot.unknown)
        unknown = (*shown, *["a parameter"] * (shown != boot.unknown))
        recorded = self.sifted(boot.recorded)
        return SampledBoot(
            self._host(boot.host), boot.round, boot.cell, boot.cpu, recorded, boot.run, unknown
        )

    def sifted(self, value: Any) -> Any:
        if value is None or isinstance(value, bool | int | float):
            return value
        if isinstance(value, tuple):
            if value and isinstance(value[0], int | float):
                return value
            return tuple(self.sifted(item) for item in value if is_dataclass(item))
        if not is_dataclass(value):
            return type(value)()
        # Thousands of boots share one cell.
        if id(value) not in self._done:
            kind: Any = type(value)
            allowed = dict.fromkeys(_from_fixed_set(kind), _keep) | self._fields.get(kind, {})
            made = kind(
                **{f.name: allowed.get(f.name, self.sifted)(getattr(value, f.name)) for f in fields(kind)}
            )
            if isinstance(made, Result):
                named = (replace(m, metric=self._name(made.workload, m.metric)) for m in made.metrics)
                made = replace(made, metrics=tuple(named))
            self._done[id(value)] = self._with_proof(made, value) if isinstance(value, RecordedBoot) else made
        return self._done[id(value)]

    def _with_proof(self, boot: RecordedBoot, whole: RecordedBoot) -> RecordedBoot:
        """With the states, and the way in which they fall short of the variant told anew from them."""
        if not boot.arrived:
            return boot
        said = boot.arrived.facts.vulnerabilities.values()

        def shown(piece: str) -> bool:
            option = re.fullmatch(r"CONFIG_(\w+)=y(, but no file)?", piece)
            known = option[1] in self._symbols if option else _EVIDENCE.fullmatch(piece)
            return bool(known) or any(piece in text for text in said)

        states = {
            name: State(s.status, s.mode, "; ".join(filter(shown, s.evidence.split("; "))), s.vulnerable)
            for name, s in whole.states.items()
        }
        boot = replace(boot, arrived=replace(boot.arrived, states=states))
        if boot.ended and boot.ended.status == "unverified":
            known = [rule for rule in rules(self._table) if rule.name in states]
            if problems := evidence.unmet(boot.cell.choices, states, known):
                return replace(boot, ended=replace(boot.ended, reason="; ".join(problems)))
        return boot
