"""Python packages in a pack: wheels for the pack's own Python, and their bytecode."""

import importlib.util
import json
import os
from collections.abc import Sequence
from pathlib import Path

from kmatrix.host import cache, process
from kmatrix.host.debian import GLIBC_MINOR, LOADER, PYTHON_VERSION
from kmatrix.host.errors import Failure

_SITE = f"usr/local/lib/python{PYTHON_VERSION}/dist-packages"
_INTERPRETER = f"usr/bin/python{PYTHON_VERSION}"
# The settings of pip that choose among wheels.
_CHOICES = ("INDEX_URL", "EXTRA_INDEX_URL", "NO_INDEX", "FIND_LINKS", "CONSTRAINT", "PRE", "NO_DEPS")


def settings_digest() -> str:
    """A digest, since an index's address may hold a password."""
    return cache.key({name: os.environ.get(f"PIP_{name}") for name in _CHOICES})


def install(requirements: Sequence[str], root: Path) -> dict[str, str]:
    """Install wheels only, so that no package's code runs here. Returns the version of each."""
    tags = ["manylinux1", "manylinux2010", "manylinux2014"]
    tags += [f"manylinux_2_{minor}" for minor in range(5, GLIBC_MINOR + 1)]
    report = root.parent / "wheels.json"
    # pip judges a dependency's markers by the Python that runs it, whatever --python-version says.
    command = [*_python(root), _pip(), "install", "--quiet", "--no-input"]
    command += ["--disable-pip-version-check", "--no-compile", "--only-binary=:all:", "--no-user"]
    command += [f"--platform={tag}_x86_64" for tag in tags]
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
        if os.fsencode(root / _INTERPRETER) in text[:4096]:
            rest = text.split(b"\n", 3 if text.startswith(b"#!/bin/sh") else 1)[-1]
            script.write_bytes(b"#!/usr/bin/python3\n" + rest)
        (scripts / script.name).symlink_to(f"/{_SITE}/bin/{script.name}")
    return {wheel["metadata"]["name"]: wheel["metadata"]["version"] for wheel in installed}


def precompile(root: Path) -> None:
    """A pack is read-only, so without this every boot would compile every module that it imports."""
    if not (root / _INTERPRETER).exists():
        return
    options = ["-qq", "-f", "-x", "/tests?/", "--invalidation-mode", "unchecked-hash", "-p", "/"]
    folders = [f"usr/lib/python{PYTHON_VERSION}", "usr/lib/python3", _SITE]
    # Packages carry templates and samples that do not compile; those are never imported.
    process.run([*_python(root), "-m", "compileall", *options, *folders], cwd=root, check=False)


def _python(root: Path) -> list[str | Path]:
    """The pack's own Python, run on this machine with the pack's libraries."""
    # The loader would split a library path that spelt out a cache folder with a colon.
    libraries = ["--inhibit-cache", "--library-path", "$ORIGIN/../lib/x86_64-linux-gnu"]
    return [root / LOADER, *libraries, root / _INTERPRETER, "-I", "-S", "-B"]


def _pip() -> Path:
    """The script by which `pip --python` runs pip in another interpreter."""
    found = importlib.util.find_spec("pip")
    if not (found and found.origin):
        raise Failure("pip is missing", "Install it for the Python that runs kmatrix.")
    return Path(found.origin).with_name("__pip-runner__.py")
