"""`--kernel NAME=SOURCE`: another source for one kernel of a matrix file."""

import os
import re
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

from kmatrix.host.errors import BadInput
from kmatrix.host.urls import split_login
from kmatrix.plan.document import NAME, shown

_ORIGINS = ("source", "binary", "modules")
_TO_COMPILE = re.compile(r"^(git|kernel\.org):|linux-source|(?<!\.pkg)\.(tar(\.\w+)?|tgz|txz)$")


def read_replacements(words: Sequence[str]) -> dict[str, str]:
    """Each source by its kernel's name."""
    sources: dict[str, str] = {}
    for word in words:
        name, _, source = word.partition("=")
        if not re.fullmatch(NAME, name) or not source or not source.isprintable():
            hint = "Write NAME=SOURCE, as in --kernel patch=git:.#HEAD."
            raise BadInput(f"--kernel {shown(split_login(word)[0])} is not understood", hint)
        if name in sources:
            raise BadInput(f"--kernel names {name} twice", "Give each kernel one source.")
        sources[name] = source
    return sources


def replace_sources(text: str, kernels: object, sources: Mapping[str, str]) -> str:
    """Change the file's `kernels`, which have been parsed. Returns its text with the same change."""
    import tomlkit

    tables = {n: t for n, t in kernels.items() if isinstance(t, dict)} if isinstance(kernels, dict) else {}
    document = tomlkit.parse(text)
    for name, source in sources.items():
        if name not in tables:
            hint = (
                f"Its kernels are {', '.join(tables)}." if tables else "Add a table such as [kernels.base]."
            )
            raise BadInput(f"--kernel: the matrix has no kernel {name}", hint)
        to_compile = "binary" not in tables[name] or _TO_COMPILE.search(source) or os.path.isdir(source)
        key = "source" if to_compile else "binary"
        _put(tables[name], key, source)
        for table in _tables_named(document["kernels"], name):
            _put(table, key, split_login(source)[0])
    note = f"# --kernel set {', '.join(sources)}. A path that it gave starts from the working directory."
    return f"{document.as_string().rstrip()}\n\n{note}\n"


def _put(table: MutableMapping[str, Any], key: str, value: str) -> None:
    table[key] = value
    for other in _ORIGINS:
        if other != key and other in table:
            del table[other]


def _tables_named(tables: Any, name: str) -> list[Any]:
    """To TOML, [kernels.6.12] is a table 12 inside a table 6."""
    inner = {key: tables[key] for key in tables if isinstance(tables[key], Mapping)}
    if name in inner:
        return [inner[name]]
    starts = (key for key in inner if name.startswith(f"{key}."))
    return [table for key in starts for table in _tables_named(inner[key], name[len(key) + 1 :])]
