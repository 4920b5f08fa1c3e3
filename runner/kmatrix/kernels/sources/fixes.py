"""The edits that an old tree needs for newer tools. They are data, in `kernel-configs/build-fixes.toml`."""

import functools
import re
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict

from kmatrix.host.files import resource

# It gives back each byte as it was, whatever a source file's own encoding.
_ENCODING = "latin-1"


class Edit(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    files: list[str]
    find: str
    put: str


class Fix(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    reason: str
    when: dict[str, str] = {}
    unless: dict[str, str] = {}
    edits: list[Edit]
    tools: str


@dataclass(frozen=True)
class Fixed:
    """The fixes that a tree lacked, and the new contents of the files that they change."""

    names: tuple[str, ...]
    files: Mapping[str, bytes]


@functools.cache
def table() -> dict[str, Fix]:
    rows = tomllib.loads(resource("kernel-configs/build-fixes.toml").read_text())
    return {name: Fix.model_validate(row) for name, row in rows.items()}


def named_files() -> set[str]:
    """Those that any fix reads."""
    return {
        name
        for fix in table().values()
        for names in (fix.when, fix.unless, *(edit.files for edit in fix.edits))
        for name in names
    }


def lacking(files: Mapping[str, bytes], succeeds: Callable[[str], bool]) -> Fixed:
    """`files` are the tree's among `named_files`. `succeeds` runs a script with the kernel's tools."""
    names: list[str] = []
    changed: dict[str, str] = {}

    def read(name: str) -> str | None:
        if name in changed:
            return changed[name]
        return files[name].decode(_ENCODING) if name in files else None

    for name, fix in table().items():
        if (edited := _edited(fix, read)) and succeeds(fix.tools):
            names.append(name)
            changed |= edited
    return Fixed(tuple(names), {name: text.encode(_ENCODING) for name, text in changed.items()})


def _edited(fix: Fix, read: Callable[[str], str | None]) -> dict[str, str]:
    def matches(patterns: Mapping[str, str]) -> bool:
        texts = ((read(name), pattern) for name, pattern in patterns.items())
        return any(text is not None and re.search(pattern, text, re.MULTILINE) for text, pattern in texts)

    edited: dict[str, str] = {}
    if (not fix.when or matches(fix.when)) and not matches(fix.unless):
        for edit in fix.edits:
            for name in edit.files:
                text = edited.get(name) or read(name)
                if text and (new := re.sub(edit.find, edit.put, text, flags=re.MULTILINE)) != text:
                    edited[name] = new
    return edited
