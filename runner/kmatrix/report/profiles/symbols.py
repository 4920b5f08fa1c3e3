"""What the kernel's thunks and entry code are, from kernel-configs/symbols.toml."""

import fnmatch
import functools
import re
import tomllib
from typing import NamedTuple

from kmatrix.host.files import resource


class Meaning(NamedTuple):
    """`mitigation` is the row of the mitigation table that the code is there for, if there is just one."""

    what: str = ""
    mitigation: str = ""


@functools.cache
def rows() -> list[tuple[re.Pattern[str], Meaning]]:
    table = tomllib.loads(resource("kernel-configs/symbols.toml").read_text())
    return [
        (
            re.compile("|".join(map(fnmatch.translate, row["names"]))),
            Meaning(row["what"], row.get("mitigation", "")),
        )
        for row in table["symbol"]
    ]


def meaning(symbol: str) -> Meaning:
    """Empty for an ordinary function."""
    return next((found for pattern, found in rows() if pattern.match(symbol)), Meaning())
