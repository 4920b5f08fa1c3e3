"""Putting a new image in place: whole or not at all, and never silently over results."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from kmatrix.formats.journal import Journal, Missing, Unreadable
from kmatrix.host import files
from kmatrix.host.errors import BadInput
from kmatrix.results.history import has_begun


def holds_results(path: Path) -> bool:
    """A journal that cannot be read may hold some."""
    with path.open("rb") as file:
        try:
            return has_begun(Journal(file.fileno()))
        except Unreadable as error:
            return not isinstance(error, Missing)


def check_replaceable(path: Path, *, force: bool) -> None:
    if not path.exists():
        return
    if not path.is_file():
        hint = "Build into a file, and put that on the disk with `kmatrix write`."
        raise BadInput(f"{path} is not a file", hint if path.is_block_device() else "Name the image itself.")
    with path.open("rb") as file:
        files.claim(file.fileno(), path)
        if force or not path.stat().st_size:
            return
        try:
            Journal(file.fileno())
        except Unreadable as error:
            raise BadInput(f"{path} exists, and {error}", "Choose another name, or add --force.") from None
    if holds_results(path):
        hint = "Choose another name, or keep them with `kmatrix collect` and add --force."
        raise BadInput(f"{path} holds results", hint)


@contextlib.contextmanager
def new_image(path: Path, *, force: bool) -> Iterator[BinaryIO]:
    """An empty file, which becomes `path` if the block ends well."""
    path = Path(os.path.realpath(path))
    check_replaceable(path, force=force)
    if not (above := next(folder for folder in path.parents if os.path.lexists(folder))).is_dir():
        raise BadInput(f"{above} is not a folder, so it cannot hold {path.name}", "Choose another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.touch()
    with partial.open("r+b") as file:
        files.claim(file.fileno(), path)
        try:
            file.truncate(0)
            yield file
            check_replaceable(path, force=force)
            partial.replace(path)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise
