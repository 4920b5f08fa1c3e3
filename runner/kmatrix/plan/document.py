"""From the bytes of a TOML file to checked tables, names and paths, with errors that name the key."""

import contextlib
import json
import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from kmatrix.formats.text.secrets import masked
from kmatrix.host.errors import BadInput, suggest
from kmatrix.mitigations.choices import ChoiceError, Contradiction

MAX_BYTES = 256 * 1024
NAME = r"[A-Za-z0-9][A-Za-z0-9._+-]{0,63}"
NAME_RULE = "A name has up to 64 ASCII letters, digits and . _ + -, and begins with a letter or a digit."

# tomllib needs quadratic time and memory for the parts of one dotted key.
_DEEP_KEY = re.compile(r"(?:\.[^.\n=,]++){100}")
# No hint has "key =", since what follows that is masked as a secret.
_SYNTAX_HINTS = (
    ("[\u201c\u201d\u2018\u2019\u201e]", 'Use straight quotes: ".'),
    ("[\u00a0\u200b\ufeff]", "The line holds a no-break or invisible space. Type it again."),
    ("\r.", "The line ends are bare carriage returns. Save the file with LF or CRLF."),
    ("^```", "Remove the Markdown fence."),
    ("\0", "Save the file as UTF-8."),
    (r"=.*\b(True|False|TRUE|FALSE|yes|no|on|off)\b", "Write true or false, in lower case."),
    (r'=\s*".*\\', "Inside \"...\" a backslash begins an escape. Use '...' to keep it."),
    (r"=\s*\[?\s*(?!true|false)[A-Za-z./~]", 'Text goes in quotes: name = "text".'),
    (r"^\s*[\w-]+\s*:", "Write name = value."),
    (r"^\s*(;|//)", "A comment begins with #."),
    (r"^\s*\[", 'A table is declared once. A name with a space or a + goes in quotes: [variants."a+b"].'),
)
_EXPECTED = {
    "bool_type": "true or false",
    "int_type": "a whole number",
    "float_type": "a number",
    "string_type": "text in quotes",
    "list_type": "a list in [ ]",
    "dict_type": "a table",
    "model_type": "a table",
}
_LIMITS = ("literal_error", "greater_than_equal", "less_than", "less_than_equal")

Model = TypeVar("Model", bound=BaseModel)


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, defer_build=True)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(str(error.strerror), "kmatrix init writes a matrix file to start from.") from None
    if len(data) > MAX_BYTES:
        raise BadInput(f"larger than {MAX_BYTES // 1024} KiB, which is the limit for a matrix file")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        hint = "Save the file as UTF-8, not as UTF-16 or in a Windows code page."
        raise BadInput(f"line {line} is not UTF-8 text", hint) from None


def parse(text: str) -> dict[str, Any]:
    try:
        if _DEEP_KEY.search(text):
            raise RecursionError
        data = tomllib.loads(text)
        # A hexadecimal number can be too long for Python to print, and would fail in a later message.
        repr(data)
        return data
    except RecursionError:
        raise BadInput("tables or lists are nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        lines = text.split("\n")
        place = re.search(r"at line (\d+)", str(error))
        line = masked(lines[int(place[1]) - 1] if place else lines[-1]).rstrip()[:200]
        hint = next((hint for pattern, hint in _SYNTAX_HINTS if re.search(pattern, line)), "")
        raise BadInput(f"not valid TOML: {str(error)[:200]}\n  {line}".rstrip(), hint) from None
    except ValueError:
        raise BadInput("a number is too long") from None


def check_names(key: str, names: Iterable[str]) -> None:
    for name in names:
        if not re.fullmatch(NAME, name):
            raise BadInput(f"{key}: {shown(name)} cannot be a name", NAME_RULE)


def shown(value: object) -> str:
    """A value, much as TOML writes it."""
    if isinstance(value, dict | list):
        return "a table" if isinstance(value, dict) else "a list"
    # Masked first, since half of a URL no longer shows where its password is.
    text = masked(json.dumps(value, ensure_ascii=False, default=str))
    return text if len(text) <= 80 else f"{text[:77]}..."


def checked(model: type[Model], data: object, key: str = "") -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as failure:
        errors = failure.errors()
    # A misspelt key also leaves the right one missing, and is the better thing to say.
    error = next((error for error in errors if error["type"] == "extra_forbidden"), errors[0])
    path, parent = _locate(model.model_json_schema(), error["loc"])
    where = ".".join(filter(None, (key, *path))).replace(".[", "[")
    if error["type"] == "extra_forbidden":
        raise BadInput(f"{where}: unknown key", suggest(path[-1][:100], parent.get("properties", ())))
    if error["type"] == "missing":
        raise BadInput(f"{where} is missing")
    if error["type"] == "too_long":
        raise BadInput(f"{where}: more than {error['ctx']['max_length']:,} entries, which is the limit")
    if error["type"] == "string_pattern_mismatch":
        wanted = parent.get("properties", {}).get(path[-1], {}).get("description", "")
        raise BadInput(f"{where}: {shown(error['input'])} is not understood", wanted)
    same = [other for other in errors if other["loc"][: len(path)] == error["loc"][: len(path)]]
    choices = dict.fromkeys(_EXPECTED.get(e["type"], e["msg"].removeprefix("Input should be ")) for e in same)
    if error["type"] in (*_EXPECTED, *_LIMITS):
        raise BadInput(f"{where} has to be {', or '.join(choices)}, not {shown(error['input'])}")
    raise BadInput(f"{where}: {error['msg']}")


def _locate(schema: Mapping[str, Any], location: Sequence[str | int]) -> tuple[list[str], Mapping[str, Any]]:
    """The keys of an error's location, without pydantic's labels for unions, and the last key's table."""
    path: list[str] = []
    node = parent = schema
    for step in location:
        node = next((choice for choice in node.get("anyOf", ()) if "$ref" in choice), node)
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
        if len(choices := [c for c in node.get("anyOf", (node,)) if c.get("type") != "null"]) > 1:
            break
        parent = node = choices[0]
        if isinstance(step, int):
            path.append(f"[{step}]")
            node = node.get("items", {})
        else:
            path.append(step)
            node = node.get("properties", {}).get(step) or node.get("additionalProperties") or {}
            node = {} if isinstance(node, bool) else node
    return path, parent


@contextlib.contextmanager
def choices_of(key: str, if_contradictory: str = "") -> Iterator[None]:
    """Blame `key` for a choice that cannot be met. `if_contradictory` replaces a contradiction's hint."""
    try:
        yield
    except Contradiction as error:
        raise BadInput(f"{key}: {error}", if_contradictory or error.hint) from None
    except ChoiceError as error:
        raise BadInput(f"{key}: {error}", error.hint) from None


def existing_path(key: str, text: str, folder: Path, hint: str = "") -> Path:
    """A relative path starts from `folder`. `key` is where it was written."""
    if not text or "\0" in text:
        raise BadInput(f"{key}: {text!r} is not a path", hint)
    path = folder.absolute() / os.path.expanduser(text)
    if os.path.exists(path):
        return path
    if re.match(r"[\w.]+:", text):
        raise BadInput(f"{key}: {text!r} is not understood", hint)
    raise BadInput(f"{key}: {path} does not exist", hint or "Paths are relative to the matrix file.")


def existing_file(key: str, text: str, folder: Path, hint: str = "") -> Path:
    path = existing_path(key, text, folder, hint)
    if not path.is_file():
        raise BadInput(f"{key}: {path} is not a file", hint)
    return path


def existing_folder(key: str, text: str, folder: Path) -> Path:
    path = existing_path(key, text, folder)
    if not path.is_dir():
        raise BadInput(f"{key}: {path} is not a folder")
    return path
