"""What a workload prints, turned into a result of bounded size."""

import hashlib
import math
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from kmatrix.agent.workloads import numbers
from kmatrix.agent.workloads.screen import Screen
from kmatrix.formats.encoding import codec
from kmatrix.formats.text import secrets, units
from kmatrix.formats.workloads import WALL, Better, Declared, Metric, Result, Workload

if TYPE_CHECKING:
    from kmatrix.agent.workloads.tools.figures import Figure

_KEPT_AT_EACH_END = 4000
_LONGEST_LINE = 1 << 20
_MOST_VALUES = 1_000_000
_MOST_METRICS = 1000
_MOST_NOTES = 20
MOST_WORK_LINES = 100_000
_NAME = re.compile(r"\w[\w.+-]{0,63}")
COLOUR = re.compile(r"\x1b\[[\d;?]*[@-~]")
_WORK = r"(?:\d{1,20}(?:\.\d+)?|\w[\w.+-]{0,63}(?: +\d{1,20}){3})"
_TAG = re.compile(rf"@(?:metric|series|digest|note|work(?= +{_WORK}\s*$))(?!\S)")
# What may stand before a tag that is only being quoted, as by `set -x` or by make.
_QUOTING = re.compile(r"""^\++ |\b(?:echo|print)|["'`#*] *$""")


class Output:
    """Fed as the workload prints. Memory stays bounded however much that is."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.counting = False
        self.problem = ""
        self.notes: dict[str, str] = {}
        self.work: list[str] = []
        self._declared = dict(workload.metrics)
        self._patterns = {n: re.compile(m.pattern) for n, m in workload.metrics.items() if m.pattern}
        if self._patterns:
            numbers.prepare()
        self._numbers: dict[tuple[str, str], list[float]] = {}
        self._foreign_units: dict[str, str] = {}
        self._count = self._runs = 0
        self._in_this_run: set[str] = set()
        self._required = dict.fromkeys(workload.metrics)
        self._digest = ""
        self._run_digests: set[str] = set()
        self._rests = [b"", b""]
        self._screens = [Screen(self._show), Screen(self._show)]
        self._head = self._tail = ""
        self._printed = 0

    def feed(self, data: bytes, stream: int = 0) -> None:
        """Standard output is stream 0 and standard error 1. A line of one is not broken by the other."""
        lines, ended, rest = (self._rests[stream] + data).rpartition(b"\n")
        # Of a line that is redrawn without end, the latest part tells most.
        self._rests[stream] = rest[-_LONGEST_LINE:] if b"\r" in rest else rest[:_LONGEST_LINE]
        text = lines.decode(errors="replace")
        if not self._patterns and "@" not in text and (bulk := text.rfind("\n", 0, -_KEPT_AT_EACH_END) + 1):
            # Going through a flood line by line would slow the program that prints it.
            self._screens[stream].finish()
            self._remember(text[:bulk])
            text = text[bulk:]
        for line in text.split("\n") if ended else ():
            if "@" not in line or (line := self._without_tags(line)).strip():
                self._screens[stream].add(line)

    def end_step(self) -> None:
        for stream, screen in enumerate(self._screens):
            if self._rests[stream]:
                self.feed(b"\n", stream)
            screen.finish()

    def end_run(self) -> None:
        if self._digest:
            self._run_digests.add(self._digest)
            self._digest = ""
        if len(self._run_digests) > 1:
            self.fail("its digest changed from one run to the next")
        self._runs += self.counting
        if self.counting and (missing := [m for m in self._required if m not in self._in_this_run]):
            run = f" in run {self._runs}" if self.workload.steps.repeat > 1 else ""
            self.fail(f"it printed no value for {', '.join(missing)[:200]}{run}")
        self._in_this_run.clear()

    def add(self, name: str, word: str, tag: str = "@metric", unit: str = "") -> None:
        if not self.counting or name not in self._declared:
            return
        try:
            value = float(f"{float(word):.7g}") if name == WALL else float(word)
            self._keep(tag, name, numbers.convert(value, unit, self._declared[name].unit) if unit else value)
        except ValueError:
            self.fail(f"its metric {name} is {word[:40]!r}, which is not a number")
        except numbers.Unclear as unclear:
            self.fail(f"its metric {name} {unclear}")

    def add_figures(self, figures: Iterable["Figure"]) -> None:
        """A tool's own. Every later run has to give them too. The workload may have declared some itself."""
        unknown: dict[str, None] = {}
        for name, unit, better, values, _, control in figures:
            if own := self.workload.metrics.get(name):
                unit, better = unit if better else own.unit, own.better
            if not better:
                unknown[name] = None
                continue
            if name == WALL or (name not in self._declared and len(self._declared) >= _MOST_METRICS):
                self.fail(f"its metric {name} is reserved, or one of too many")
                return
            self._declared.setdefault(name, Declared(unit[:32], better, control=control))
            self._required[name] = None
            for value in values:
                self.add(name, repr(value), unit=unit[:32])
        if unknown:
            told = f"left out, for want of a direction: {', '.join(unknown)}"
            self.notes["undeclared"] = told[:200]

    def _keep(self, tag: str, name: str, value: float) -> None:
        self._count += 1
        if not math.isfinite(value):
            self.fail(f"its metric {name} is {value}, which is not a number")
        elif self._count > _MOST_VALUES:
            self.fail(f"it printed more than {_MOST_VALUES:,} values")
        else:
            self._numbers.setdefault((tag, name), []).append(float(f"{value:.15g}"))
            self._in_this_run.update([name] * (tag == "@metric"))

    def fail(self, problem: str) -> None:
        self.problem = self.problem or problem

    def _show(self, drawn: tuple[str, ...], shown: str) -> None:
        for name, pattern in self._patterns.items() if self.counting else ():
            if found := pattern.search(shown) if drawn[0] is shown else _search(pattern, drawn, shown):
                self._match(name, found)
        self._remember(shown.rstrip() + "\n")

    def _remember(self, text: str) -> None:
        room = _KEPT_AT_EACH_END - len(self._head)
        self._head += text[:room]
        self._tail += text[room:]
        if len(self._tail) > 2 * _KEPT_AT_EACH_END:
            self._tail = self._tail[-_KEPT_AT_EACH_END:]
        self._printed += len(text)

    def _match(self, name: str, found: re.Match[str]) -> None:
        unit = self._declared[name].unit
        try:
            value, foreign = numbers.read(found, unit)
        except numbers.Unclear as unclear:
            self.fail(f"its metric {name} {unclear}")
            return
        if foreign and (first := self._foreign_units.setdefault(name, foreign)) != foreign:
            self.fail(f"its metric {name} comes in {first} and in {foreign}, and neither converts to {unit}")
        self._keep("@metric", name, value)

    def _without_tags(self, line: str) -> str:
        """Takes what is meant for us alone, also where progress text stands before it or is drawn over it."""
        parts = line.split("\r")
        for number, part in enumerate(parts):
            plain = COLOUR.sub("", part)
            if tag := _TAG.search(plain):
                before, words = plain[: tag.start()].strip(), plain[tag.start() :].split()
                if not _QUOTING.search(before) and self._take(words):
                    parts[number] = before
                elif not before:
                    form = "@metric NAME VALUE UNIT lower|higher"
                    self.fail(f"it printed {plain[:80]!r}; an undeclared metric reads {form}")
        return "\r".join(parts)

    def _take(self, words: list[str]) -> bool:
        """Whether they have one of the forms."""
        match words:
            case ["@digest", _, *_]:
                if self.counting:
                    self._digest = hashlib.sha256(" ".join([self._digest, *words]).encode()).hexdigest()[:16]
            case ["@work", *rest]:
                if self.counting and len(self.work) <= MOST_WORK_LINES:
                    self.work.append(" ".join(rest))
            case ["@note", key, *text] if _NAME.fullmatch(key):
                if key in self.notes or len(self.notes) < _MOST_NOTES:
                    self.notes[key] = " ".join(text)[:200]
            case ["@metric", name, value, unit, "lower" | "higher" as better] if _NAME.fullmatch(name):
                self._declare(name, unit[:32], "lower" if better == "lower" else "higher")
                self.add(name, value, unit=unit[:32])
            case ["@metric" | "@series" as tag, name, value] if (
                name in self._declared or self.workload.closed
            ):
                self.add(name, value, tag)
            case _:
                return False
        return True

    def _declare(self, name: str, unit: str, better: Better) -> None:
        if not self.workload.closed and len(self._declared) < _MOST_METRICS:
            self._declared.setdefault(name, Declared(unit, better))
        known = self._declared.get(name)
        if name == WALL or not (known or self.workload.closed):
            self.fail(f"its metric {name} is reserved, or one of too many")
        elif known and known.better != better:
            self.fail(f"its metric {name} is better when {known.better}, and then when {better}")

    def masked(self, text: str) -> str:
        environment = self.workload.image.environment if self.workload.image else {}
        for name, value in (environment | self.workload.parameters).items():
            if len(value) > 3 and secrets.is_secret(name):
                text = text.replace(value, secrets.MASK)
        return secrets.masked(text)

    def result(self, error: str) -> Result:
        series = {name: tuple(values) for (tag, name), values in self._numbers.items() if tag == "@series"}
        metrics = tuple(
            Metric(name, m.unit, m.better, tuple(values), series.get(name, ()), m.control)
            for name, m in self._declared.items()
            if (values := self._numbers.get(("@metric", name)))
        )
        error = error or self.problem or ("" if metrics else "it printed no value for any metric")
        tail = self._tail[-_KEPT_AT_EACH_END:]
        left_out = self._printed - len(self._head) - len(tail)
        text = self._head + (f"\n[{left_out} characters left out]\n" if left_out else "") + tail
        digest = "" if error else next(iter(self._run_digests), "")
        notes = {k: secrets.MASK if secrets.is_secret(k) else self.masked(v) for k, v in self.notes.items()}
        result = Result(
            self.workload.name, metrics, self.masked(error)[:500], self.masked(text), digest, notes
        )
        return _fitted(result, self.workload.record_size)


def _search(pattern: re.Pattern[str], drawn: tuple[str, ...], shown: str) -> re.Match[str] | None:
    """A figure counts as long as it is to be seen, even if the text before it has been drawn over."""
    if found := pattern.search(drawn[0]) or pattern.search(shown):
        return found
    earlier = filter(None, map(pattern.search, drawn[1:]))
    groups = range(1, pattern.groups + 1)
    return next((m for m in earlier if all(shown[m.start(g) : m.end(g)] == m[g] for g in groups)), None)


def _rounded(values: Iterable[float]) -> tuple[float, ...]:
    return tuple(float(f"{value:.7g}") for value in values)


def _halved(values: tuple[float, ...], unit: str, longest: int) -> tuple[float, ...]:
    if len(values) * 2 <= longest:
        return values
    unit = unit if min(values) > 0 else ""
    means = [units.mean(values[i : i + 2], unit) for i in range(0, len(values), 2)]
    # Of an odd count, the last value stands alone and would weigh double.
    after = units.mean(means, unit)
    scale = units.mean(values, unit) / after if after else 1
    return _rounded(mean * scale for mean in means)


def _fitted(result: Result, size: int) -> Result:
    """Give up text first, then digits, and then detail, by averaging neighbours, which keeps the mean."""
    while len(codec.encode(result)) > size:
        longest = max((len(v) for m in result.metrics for v in (m.values, m.series)), default=0)
        shorter = tuple(
            replace(m, values=_rounded(m.values), series=_rounded(m.series)) for m in result.metrics
        )
        if len(result.output) > 500:
            result = replace(result, output=result.output[len(result.output) // 2 :])
        elif shorter != result.metrics:
            result = replace(result, metrics=shorter)
        elif longest > 1:
            metrics = tuple(
                replace(m, values=_halved(m.values, m.unit, longest), series=_halved(m.series, "", longest))
                for m in result.metrics
            )
            note = {"thinned": "neighbouring samples were averaged to fit; raise record_kb to keep them all"}
            result = replace(result, metrics=metrics, notes=result.notes | note)
        else:
            error = result.error or "its result does not fit the journal's record; raise record_kb"
            return Result(result.workload, error=error, output=result.output)
    return result
