"""The paths that a matrix file names. They start from `folder`, and `key` is where each was written."""

import os
import re
from pathlib import Path

from kmatrix.host.errors import BadInput


def existing_path(key: str, text: str, folder: Path, hint: str = "") -> Path:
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
