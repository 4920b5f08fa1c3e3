"""The options that a tree offers on x86. Kconfig decides values; this reads only enough to explain them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

_WORD = re.compile(r"\b[A-Z0-9][A-Za-z0-9_]*\b")
_TYPES = ("bool", "tristate", "string", "int", "hex")


@dataclass
class Symbol:
    """`depends` are conditions that must all hold. `rivals` are the members of its choice."""

    type: str = ""
    prompt: bool = False
    depends: list[str] = field(default_factory=list)
    selects: list[str] = field(default_factory=list)
    rivals: list[str] = field(default_factory=list)


def names_in(condition: str) -> list[str]:
    return list(dict.fromkeys(_WORD.findall(condition)))


def read_symbols(tree: Path) -> dict[str, Symbol]:
    symbols: dict[str, Symbol] = {}
    blocks: list[Symbol] = []  # the enclosing if, menu and choice blocks
    choice: list[str] | None = None
    entry = Symbol()
    for keyword, rest in _statements(tree, "Kconfig"):
        if keyword in ("config", "menuconfig"):
            entry = symbols.setdefault(rest, Symbol())
            entry.depends += [condition for block in blocks for condition in block.depends]
            if choice is not None:
                choice.append(rest)
                entry.rivals = choice
        elif keyword in ("if", "menu", "choice"):
            entry = Symbol(depends=[rest] if keyword == "if" else [])
            blocks.append(entry)
            choice = [] if keyword == "choice" else choice
        elif keyword in ("endif", "endmenu", "endchoice"):
            del blocks[-1:]
            choice = None if keyword == "endchoice" else choice
        elif keyword == "comment":
            entry = Symbol()
        elif keyword == "depends":
            entry.depends.append(rest.removeprefix("on").strip())
        elif keyword == "select":
            entry.selects += rest.split()[:1]
        elif keyword in ("def_bool", "def_tristate"):
            entry.type = keyword.removeprefix("def_")
        elif keyword in (*_TYPES, "prompt"):
            entry.type = keyword if keyword in _TYPES else entry.type
            entry.prompt |= bool(rest)
            entry.depends += re.findall(r'"\s+if\s+([^"]+)$', rest)
    return symbols


def _statements(tree: Path, name: str) -> Iterator[tuple[str, str]]:
    """The first word and the rest of each line, without help texts, through every `source`."""
    if not (tree / name).is_file():
        return
    help_indent: int | None = None  # 0 until the first line of a help text has shown it
    for line in (tree / name).read_text(errors="replace").replace("\\\n", " ").expandtabs().splitlines():
        words = line.split()
        if not words:
            continue
        if help_indent is not None:
            indent = len(line) - len(line.lstrip())
            help_indent = help_indent or indent
            if indent >= help_indent > 0:
                continue
            help_indent = None
        rest = re.sub(r'\s*#[^"]*$', "", " ".join(words[1:]))
        if words[0] in ("help", "---help---"):
            help_indent = 0
        elif words[0] == "source":
            yield from _statements(tree, re.sub(r"\$\(?(SRC|HEADER_)?ARCH\)?", "x86", rest.strip('"')))
        else:
            yield words[0], rest
