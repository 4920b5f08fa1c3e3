"""A stream of output as the lines that a terminal would be left showing."""

import re
from collections.abc import Callable

# A program can move the cursor up to redraw this many lines.
_ROWS = 50
_LAYERS = 8
_LONGEST_LINE = 1 << 20
# Carriage return, backspace, a control sequence with its number and letter, or any other escape.
_CONTROL = re.compile(r"[\r\b]|\x1b\[([\d;?]*)([@-~])|\x1b\][^\a\x1b]*(?:\a|\x1b\\)|\x1b[()]?.?")
_REST_OF_NUMBER = re.compile(r"(?<=\d)[\d.,]+")


class Screen:
    """`done` gets each line when nothing can change it any more: the texts that were drawn from its
    first column and not wholly drawn over, the latest first, and what the line shows of them."""

    def __init__(self, done: Callable[[tuple[str, ...], str], None]) -> None:
        self._done = done
        self._rows: list[tuple[tuple[str, ...], str]] = []
        self._up = 0

    def add(self, line: str) -> None:
        """One line of the stream, without its line feed."""
        if self._up or "\r" in line or "\x1b" in line or "\b" in line:
            self._draw(line)
        else:
            self._rows.append(((line,), line))
        if len(self._rows) > 2 * _ROWS:
            self._scroll(len(self._rows) - _ROWS)

    def finish(self) -> None:
        self._scroll(len(self._rows))
        self._up = 0

    def _scroll(self, count: int) -> None:
        for row in self._rows[:count]:
            self._done(*row)
        del self._rows[:count]

    def _draw(self, line: str) -> None:
        rows = self._rows
        rows += [(("",), "")] * (not self._up)
        row, column, start = len(rows) - max(self._up, 1), 0, 0
        for control in _CONTROL.finditer(line + "\r"):
            (last, *earlier), shown = rows[row]
            if text := line[start : control.start()]:
                if not column:
                    earlier = [old for old in (last, *earlier) if len(old) > len(text)][:_LAYERS]
                last = last[:column] + text
                end = column + len(text)
                shown = shown[:column].ljust(column) + text + shown[end:]
                # 99 drawn over 1000 does not mean 9900.
                if rest := _REST_OF_NUMBER.match(shown, end):
                    shown = shown[:end] + " " * len(rest[0]) + shown[rest.end() :]
                column = min(end, _LONGEST_LINE)
            start, digits = control.end(), (control[1] or "")[:4]
            count, action = int(digits) if digits.isdigit() else 0, control[2] or control[0]
            if action in ("K", "J"):
                last, shown = (last[:column], shown[:column]) if count == 0 else ("", "")
            rows[row] = (last, *earlier), shown
            if action == "J":
                del rows[row + 1 :]
            if action in ("A", "F"):
                row = max(row - max(count, 1), len(rows) - _ROWS, 0)
            elif action in ("B", "E"):
                row = min(row + max(count, 1), len(rows) - 1)
            if action in ("\r", "E", "F", "G"):
                column = max(count - 1, 0) if action == "G" else 0
            elif action in ("\b", "C", "D"):
                column = max(column + max(count, 1) * (1 if action == "C" else -1), 0)
        self._up = len(rows) - row - 1
