"""Reading and writing a kernel's .config."""

import gzip
import re
import zlib
from collections.abc import Mapping
from pathlib import Path

from kmatrix.host.errors import BadInput
from kmatrix.plan.kernel_spec import KCONFIG_LINE

_GZIP = b"\x1f\x8b"


def parse_line(line: str) -> tuple[str, str] | None:
    """The symbol, without `CONFIG_`, and its value as written. An option that is not set has `n`."""
    if match := KCONFIG_LINE.match(line.strip()):
        return (match[1], match[2]) if match[1] else (match[3], "n")
    return None


def read_text(path: Path) -> str:
    """The text of a configuration, which may be compressed as /proc/config.gz is."""
    data = path.read_bytes()
    try:
        return (gzip.decompress(data) if data.startswith(_GZIP) else data).decode("utf-8-sig", "replace")
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BadInput(f"{path} cannot be decompressed: {error}", "Copy the file again.") from None


def read_config(path: Path) -> dict[str, str]:
    """Every option that the file names, as `parse_line` gives it."""
    return dict(filter(None, map(parse_line, read_text(path).splitlines())))


def format_config(options: Mapping[str, str]) -> str:
    return "".join(
        f"# CONFIG_{name} is not set\n" if value == "n" else f"CONFIG_{name}={value}\n"
        for name, value in options.items()
    )


def quote(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


def unquote(value: str) -> str:
    return re.sub(r"\\(.)", r"\1", value.removeprefix('"').removesuffix('"'))
