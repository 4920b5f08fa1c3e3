"""What a workload prints, turned into a result of bounded size."""

import hashlib
import math
import re
from dataclasses import replace

from kmatrix.formats import codec
from kmatrix.formats.workloads import WALL, Declared, Metric, Result, Workload

_KEPT_AT_EACH_END = 4000
_LONGEST_LINE = 1 << 20
_MOST_VALUES = 1_000_000
_MOST_METRICS = 1000
_NAME = re.compile(r"\w[\w.+-]{0,63}")
_TAGS = ("@metric", "@series", "@digest", "@note")


class Output:
    """Fed as the workload prints. Memory stays bounded however much that is."""

    def __init__(self, workload: Workload) -> None:
        self.workload = workload
        self.counting = False
        self.problem = ""
        self.notes: dict[str, str] = {}
        self._declared = dict(workload.metrics)
        self._patterns = {n: re.compile(m.pattern) for n, m in workload.metrics.items() if m.pattern}
        self._numbers: dict[tuple[str, str], list[float]] = {}
        self._count = 0
        self._digest = ""
        self._run_digests: set[str] = set()
        self._rest = b""
        self._head = self._tail = ""
        self._printed = 0

    def feed(self, data: bytes) -> None:
        lines, _, rest = (self._rest + data).rpartition(b"\n")
        self._rest = rest[:_LONGEST_LINE]
        text = lines.decode(errors="replace")
        if self._patterns or "@" in text:
            text = "\n".join(line for line in text.split("\n") if not self._take(line))
        if text:
            room = _KEPT_AT_EACH_END - len(self._head)
            text += "\n"
            self._head += text[:room]
            self._tail = (self._tail + text[room:])[-_KEPT_AT_EACH_END:]
            self._printed += len(text)

    def end_step(self) -> None:
        self.feed(b"\n")

    def end_run(self) -> None:
        if self._digest:
            self._run_digests.add(self._digest)
            self._digest = ""
        if len(self._run_digests) > 1:
            self.problem = self.problem or "its digest changed from one run to the next"

    def add(self, name: str, word: str, tag: str = "@metric") -> None:
        if not self.counting or name not in self._declared:
            return
        try:
            value = float(f"{float(word):.7g}")
        except ValueError:
            value = math.nan
        self._count += 1
        if not math.isfinite(value):
            self.problem = self.problem or f"its metric {name} is {word[:40]!r}, which is not a number"
        elif self._count > _MOST_VALUES:
            self.problem = self.problem or f"it printed more than {_MOST_VALUES:,} values"
        else:
            self._numbers.setdefault((tag, name), []).append(value)

    def _take(self, line: str) -> bool:
        """Whether the line was meant for us alone."""
        words = line.split()
        if not words or words[0] not in _TAGS:
            for name, pattern in self._patterns.items():
                if found := pattern.search(line):
                    self.add(name, found[1] or "")
            return False
        match words:
            case ["@digest", _, *_]:
                if self.counting:
                    self._digest = hashlib.sha256(" ".join([self._digest, *words]).encode()).hexdigest()[:16]
            case ["@note", key, *text] if _NAME.fullmatch(key):
                if key in self.notes or len(self.notes) < 20:
                    self.notes[key] = " ".join(text)[:200]
            case ["@metric", name, value, unit, "lower" | "higher" as better] if _NAME.fullmatch(name):
                if not self.workload.closed and len(self._declared) < _MOST_METRICS:
                    self._declared.setdefault(
                        name, Declared(unit[:32], "lower" if better == "lower" else "higher")
                    )
                if name == WALL or not (name in self._declared or self.workload.closed):
                    self.problem = self.problem or f"its metric {name} is reserved, or one of too many"
                self.add(name, value)
            case ["@metric" | "@series" as tag, name, value] if (
                name in self._declared or self.workload.closed
            ):
                self.add(name, value, tag)
            case _:
                form = "@metric NAME VALUE UNIT lower|higher"
                self.problem = self.problem or f"it printed {line[:80]!r}; an undeclared metric reads {form}"
                return False
        return True

    def result(self, error: str) -> Result:
        metrics = tuple(
            Metric(name, m.unit, m.better, tuple(values), tuple(self._numbers.get(("@series", name), ())))
            for name, m in self._declared.items()
            if (values := self._numbers.get(("@metric", name)))
        )
        error = error or self.problem
        missing = [name for name in self.workload.metrics if ("@metric", name) not in self._numbers]
        if not error and (missing or not metrics):
            error = f"it printed no value for {', '.join(missing)[:200] or 'any metric'}"
        left_out = self._printed - len(self._head) - len(self._tail)
        text = self._head + (f"\n[{left_out} characters left out]\n" if left_out else "") + self._tail
        digest = "" if error else next(iter(self._run_digests), "")
        result = Result(self.workload.name, metrics, error[:500], text, digest, self.notes)
        return _fitted(result, self.workload.record_size)


def _halved(values: tuple[float, ...], longest: int) -> tuple[float, ...]:
    if len(values) * 2 <= longest:
        return values
    pairs = (values[i : i + 2] for i in range(0, len(values), 2))
    means = [sum(v / len(pair) for v in pair) for pair in pairs]
    # Of an odd count, the last value stands alone and would weigh double.
    after = sum(v / len(means) for v in means)
    scale = sum(v / len(values) for v in values) / after if after else 1
    return tuple(float(f"{mean * scale:.7g}") for mean in means)


def _fitted(result: Result, size: int) -> Result:
    """Give up text first and then detail, by averaging neighbours, which keeps the mean."""
    while len(codec.encode(result)) > size:
        longest = max((len(v) for m in result.metrics for v in (m.values, m.series)), default=0)
        if len(result.output) > 500:
            result = replace(result, output=result.output[len(result.output) // 2 :])
        elif longest > 1:
            metrics = tuple(
                replace(m, values=_halved(m.values, longest), series=_halved(m.series, longest))
                for m in result.metrics
            )
            note = {"thinned": "neighbouring samples were averaged to fit; raise record_kb to keep them all"}
            result = replace(result, metrics=metrics, notes=result.notes | note)
        else:
            error = result.error or "its result does not fit the journal's record; raise record_kb"
            return Result(result.workload, error=error, output=result.output)
    return result
