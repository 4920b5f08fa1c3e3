"""The one archive that a host gets: kmatrix, the libraries that it imports there, and what to sweep."""

import importlib.metadata
import importlib.util
import os
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from kmatrix.formats.encoding import codec
from kmatrix.host import cache, files, process
from kmatrix.host.files import PACKAGE, resource
from kmatrix.targets.fleet import on_host, prepared, ways
from kmatrix.targets.fleet.messages import Contents
from kmatrix.targets.fleet.source import SweepSource

# For the command line, by which a resume starts and a person can look.
_ALWAYS = ("argcomplete", "rich")
_FOR_A_MATRIX = ("pydantic", "annotated_types", "typing_extensions", "typing_inspection")
_COMPILED = "pydantic_core"
_COMMAND = '#!/bin/sh\nexec "${0%/*}/python" -I -m kmatrix "$@"\n'
_TAR = (
    *("tar", "--create", "--sparse", "--dereference", "--hard-dereference", "--use-compress-program=gzip -1"),
    *("--owner=0", "--group=0", "--numeric-owner", "--mode=go-w", "--exclude=./packages/pydantic/v1"),
)


def make_parcel(source: SweepSource, contents: Contents, path: Path) -> None:
    """The holes of an image do not travel, and are holes again on the host."""
    with tempfile.TemporaryDirectory(prefix="kmatrix-") as scratch:
        folder = Path(scratch)
        (folder / on_host.CONTENTS).write_bytes(codec.encode(contents))
        (folder / "bin").mkdir()
        files.replace(folder / "bin/kmatrix", [_COMMAND.encode()], 0o755)
        for name, target in (program() | _libraries(source, contents.pythons)).items():
            (link := folder / "packages" / name).parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(target)
        if source.matrix:
            prepared.save(replace(source.matrix, hosts=contents.hosts), folder)
        else:
            (folder / ways.IMAGE).symlink_to(source.path.absolute())
        partial = path.with_suffix(".partial")
        with partial.open("wb") as file:
            descriptor = file.fileno()
            process.run([*_TAR, f"--file=/proc/self/fd/{descriptor}", "."], cwd=folder, pass_fds=[descriptor])
            os.fsync(descriptor)
        partial.replace(path)


def program() -> dict[str, Path]:
    """By its place among the packages. It is laid out as from a wheel, even if it runs from a checkout."""
    code = {f"kmatrix/{path.name}": path for path in PACKAGE.iterdir() if path.name != "data"}
    return code | {"kmatrix/data/kernel-configs": resource("kernel-configs")}


def _libraries(source: SweepSource, pythons: tuple[str, ...]) -> dict[str, Path]:
    found = {
        path.name: path for path in map(_installed, _ALWAYS + _FOR_A_MATRIX * bool(source.matrix)) if path
    }
    # The name of its compiled file holds the version of Python, so those for several lie side by side.
    for version in pythons:
        found |= {f"{_COMPILED}/{path.name}": path for path in _compiled_for(version).iterdir()}
    return found


def _installed(name: str) -> Path | None:
    """Its folder, or its one file. Which libraries pydantic needs depends on its version."""
    if not ((found := importlib.util.find_spec(name)) and found.origin):
        return None
    return Path(found.origin).parent if found.submodule_search_locations else Path(found.origin)


def _compiled_for(version: str) -> Path:
    """Ours if it is a wheel that any host with that Python can load. Otherwise the controller fetches one."""
    ours = importlib.metadata.distribution(_COMPILED)
    tag = f"cp{version.replace('.', '')}"
    portable = f"Tag: {tag}-{tag}-manylinux_2_17_x86_64" in (ours.read_text("WHEEL") or "")
    if portable and (folder := _installed(_COMPILED)):
        return folder
    wanted = f"{_COMPILED}=={ours.version}"

    def download(entry: Path) -> None:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-input", "--disable-pip-version-check"]
        pip += ["--no-deps", "--no-compile", "--no-user", "--only-binary=:all:", "--target=packages"]
        pip += [f"--python-version={version}", "--platform=manylinux2014_x86_64", wanted]
        settings = {name: value for name, value in os.environ.items() if name.startswith(("PIP_", "XDG_"))}
        hint = f"A host has Python {version}, for which this machine has to download {wanted}."
        process.run(pip, cwd=entry, env=settings, hint=hint)

    return cache.cached("wheels", {"name": wanted, "python": version}, download) / "packages" / _COMPILED
