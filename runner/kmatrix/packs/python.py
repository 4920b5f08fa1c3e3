"""Python packages in a pack: wheels for the pack's own Python, and their bytecode."""

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from kmatrix.host import cache, process
from kmatrix.host.debian import GLIBC_MINOR, LIBRARY_FOLDERS, LOADER, PYTHON_VERSION

_SITE = f"usr/local/lib/python{PYTHON_VERSION}/dist-packages"


def install(requirements: Sequence[str], root: Path) -> dict[str, str]:
    """Install wheels only, so that no package's code runs here. Returns the version of each."""
    tags = ["manylinux1", "manylinux2010", "manylinux2014"]
    tags += [f"manylinux_2_{minor}" for minor in range(5, GLIBC_MINOR + 1)]
    report = root.parent / "wheels.json"
    command: list[str | Path] = [sys.executable, "-m", "pip", "install", "--quiet", "--no-input"]
    command += ["--disable-pip-version-check", "--no-compile", "--only-binary=:all:", "--no-user"]
    command += [f"--python-version={PYTHON_VERSION}", *(f"--platform={tag}_x86_64" for tag in tags)]
    command += ["--cache-dir", cache.root() / "pip", "--target", root / _SITE, "--report", report]
    settings = {name: value for name, value in os.environ.items() if name.startswith(("PIP_", "XDG_"))}
    hint = (
        f"A Python package needs a wheel for Python {PYTHON_VERSION} on x86-64 Linux. Debian may have it too."
    )
    process.run([*command, "--", *requirements], env=settings, hint=hint)
    installed = json.loads(report.read_text())["install"]
    report.unlink()
    scripts = root / "usr/local/bin"
    scripts.mkdir(parents=True, exist_ok=True)
    for script in (root / _SITE / "bin").glob("*"):
        # pip points scripts at the Python that ran it, in one line or, for an awkward path, in three.
        text = script.read_bytes()
        if os.fsencode(sys.executable) in text[:4096]:
            rest = text.split(b"\n", 3 if text.startswith(b"#!/bin/sh") else 1)[-1]
            script.write_bytes(b"#!/usr/bin/python3\n" + rest)
        (scripts / script.name).symlink_to(f"/{_SITE}/bin/{script.name}")
    return {wheel["metadata"]["name"]: wheel["metadata"]["version"] for wheel in installed}


def precompile(root: Path) -> None:
    """A pack is read-only, so without this every boot would compile every module that it imports."""
    interpreter = root / f"usr/bin/python{PYTHON_VERSION}"
    if not interpreter.exists():
        return
    # Run from inside the pack, since the loader would split a library path that holds a colon.
    loader: list[str | Path] = [root / LOADER]
    loader += ["--library-path", ":".join(LIBRARY_FOLDERS), interpreter]
    options = ["-qq", "-f", "-x", "/tests?/", "--invalidation-mode", "unchecked-hash", "-p", "/"]
    folders = [f"usr/lib/python{PYTHON_VERSION}", "usr/lib/python3", _SITE]
    # Packages carry templates and samples that do not compile; those are never imported.
    process.run([*loader, "-I", "-S", "-B", "-m", "compileall", *options, *folders], cwd=root, check=False)
