"""A tool's results for each run of a workload, from its file or from standard output."""

import contextlib
import csv
import fnmatch
import importlib
import os
import re
import zlib
from collections.abc import Callable, Iterable, Sequence

from kmatrix.agent.workloads.output import COLOUR, Output
from kmatrix.agent.workloads.tools.figures import Figure, Unusable
from kmatrix.formats.workloads import LONGEST_NAME, Results

_MOST = 32_000_000


class Reader:
    """It hands `output` the figures, or why there are none. `locate` makes the workload's paths ours."""

    def __init__(self, results: Results, output: Output, locate: Callable[[str], str]) -> None:
        self._results, self._output, self._locate = results, output, locate
        self._tool = importlib.import_module(f"{__package__}.{results.format.replace('-', '_')}")
        self._printed = bytearray(), bytearray()
        self._listening = self._flooded = False
        self._before: bytes | None = None
        self._content: bytes | None = None

    def remove_file(self) -> None:
        """That of the last run, which pyperf would refuse to replace and `>>` would add to."""
        ours = self._content is not None and not self._is_old()
        if ours and os.path.isfile(path := self._locate(self._results.file)):
            os.unlink(path)
        self._content = None

    def begin(self) -> None:
        self._printed, self._listening, self._flooded = (bytearray(), bytearray()), True, False
        self._before = self._file()

    def feed(self, data: bytes, stream: int) -> None:
        if self._listening:
            self._printed[stream].extend(data)
            if len(self._printed[stream]) > _MOST:
                # A tool complains at the end, so the rest can go unless the results are in it.
                del self._printed[stream][: _MOST // 2]
                self._flooded |= not (stream or self._results.file)

    def look(self) -> None:
        """After the command, and again after the step that may write the file or tidy it away."""
        if (content := self._file()) is not None:
            self._content = content

    def end(self) -> None:
        self.look()
        self._listening = False
        try:
            if self._output.counting:
                declared = self._output.workload.metrics
                self._output.add_figures(_chosen(self._figures(), self._results.metrics, declared))
        except Unusable as reason:
            self._output.fail(f"{self._results.format} {reason}")

    def _figures(self) -> list[Figure]:
        """Raises Unusable unless this run gave results, and went well in the tool's own eyes."""
        name = self._results.file
        text, complaints = (_text(bytes(stream)) for stream in self._printed)
        if name:
            text, complaints = _text(self._content or b""), f"{text}\n{complaints}"
        for said in (text, complaints):
            if found := re.search(self._tool.FAILURE, said, re.MULTILINE):
                start = said.rfind("\n", 0, found.start()) + 1
                line = said[start : start + 200].partition("\n")[0]
                raise Unusable(f"reports a failure: {' '.join(line.split())}")
        if self._flooded:
            raise Unusable(f"printed over {_MOST // 10**6} MB; have it write a file, and name that")
        if len(self._content or b"") > _MOST:
            raise Unusable(f"left over {_MOST // 10**6} MB in {name}, which is the limit")
        if name and self._content is None:
            raise Unusable(f"wrote no file {name}")
        if self._is_old():
            raise Unusable(f"did not write {name} anew: it holds results from before this run")
        where = name or "standard output"
        try:
            figures = [f._replace(values=list(map(float, f.values))) for f in self._tool.read(text)]
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, csv.Error):
            raise Unusable(f"left results in {where} that are cut short, or are another tool's") from None
        if not figures:
            raise Unusable(f"left no results in {where}: {self._tool.HINT}")
        if empty := next((figure for figure in figures if not figure.values), None):
            raise Unusable(f"left no values for {empty.name}")
        return _named(figures, self._output.masked)

    def _is_old(self) -> bool:
        return bool(self._before and self._content and self._content.startswith(self._before))

    def _file(self) -> bytes | None:
        if not (self._results.file and os.path.isfile(path := self._locate(self._results.file))):
            return None
        with open(path, "rb") as file:
            content = file.read(_MOST + 1)
        if content.startswith(b"\x1f\x8b"):  # as pyperf writes a name that ends in .gz
            with contextlib.suppress(zlib.error):  # then no results are found in it
                content = zlib.decompressobj(zlib.MAX_WBITS + 16).decompress(content, _MOST + 1)
        return content


def _chosen(figures: list[Figure], choices: Sequence[str], declared: Iterable[str]) -> list[Figure]:
    names, wanted = list(dict.fromkeys(figure.name for figure in figures)), set()
    for choice in choices:
        # A tool's name can hold the signs of a pattern, so it also stands for itself.
        matches = [choice] if choice in names else fnmatch.filter(names, choice)
        if not matches and not fnmatch.filter(declared, choice):
            raise Unusable(f"gave no metric {choice}, only {', '.join(names)}")
        wanted.update(matches)
    return [figure for figure in figures if figure.name in wanted or not choices]


def _text(data: bytes) -> str:
    return re.sub(r"\r\n?", "\n", COLOUR.sub("", data.decode(errors="replace").removeprefix("\ufeff")))


def _named(figures: list[Figure], masked: Callable[[str], str]) -> list[Figure]:
    """Different things never share a name, and each name is one line of bounded length."""
    contexts: dict[str, set[str]] = {}
    for figure in figures:
        contexts.setdefault(figure.name, set()).add(figure.context)
    return [
        f._replace(name=_plain(masked(f"{f.name} ({f.context})" if len(contexts[f.name]) > 1 else f.name)))
        for f in figures
    ]


def _plain(name: str) -> str:
    name = " ".join("".join(c if c.isprintable() else " " for c in name).split()) or "unnamed"
    # The report keeps NAME#2 for a second meaning of one name, and Go numbers its own twins like that.
    name = re.sub(r"#(?=\d+$)", "_", name)
    if len(name) <= LONGEST_NAME:
        return name
    return f"{name[: LONGEST_NAME - 51]}...{name[-39:]} {zlib.crc32(name.encode()):08x}"
