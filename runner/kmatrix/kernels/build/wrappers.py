"""ccache, distcc and their like. No cache key names them, so they must not change the kernel."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from kmatrix.host import process
from kmatrix.host.console import warn
from kmatrix.host.errors import Failure
from kmatrix.host.files import remove_tree, replace

# Their own settings, which the small environment of a child process would otherwise lose.
_SETTINGS = ("CCACHE_", "DISTCC_", "ICECC_", "SCCACHE_", "XDG_CACHE_HOME", "XDG_CONFIG_HOME")
# With any of these, ccache can return an outdated object.
_UNSAFE = {
    "DEPEND": "it would not see that a file has an .incbin",
    "HARDLINK": "objtool edits objects in place",
}
_DISTRIBUTE = """#!/bin/sh
# A server lacks the file that an .incbin names, and distcc would shun it for a minute after that failure.
for word; do
    case $word in *.c) if grep -qsF .incbin "$word"; then exec "$@"; fi ;; esac
done
exec {} "$@"
"""
_KEPT_HERE = re.compile(r"^distcc\[\d+\].* Warning: failed to distribute.*", re.MULTILINE)


def _settings() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith(_SETTINGS)}


def _split(wrapper: str) -> tuple[list[str], list[str]]:
    """ccache with its own settings, if it comes first, and the rest."""
    words = wrapper.split()
    own = 1 + sum("=" in word for word in words) if words and Path(words[0]).name == "ccache" else 0
    return words[:own], words[own:] or (os.environ.get("CCACHE_PREFIX", "").split() if own else [])


def programs(wrapper: str) -> list[str]:
    return [words[0] for words in _split(wrapper) if words]


def prepare(wrapper: str, folder: Path) -> tuple[list[str], list[str]]:
    """The words to put before the compiler, and those that ccache is to put there.

    ccache takes the next program for the compiler, so it must not be given another wrapper that way.
    """
    ccache, rest = _split(wrapper)
    if rest and Path(rest[0]).name == "distcc":
        replace(folder / "distribute", [_DISTRIBUTE.format(shlex.join(rest)).encode()], mode=0o755)
        rest = [str(folder / "distribute")]
    return (ccache, rest) if ccache else (rest, [])


def environment(prefix: Sequence[str], top: Path, compiler: str) -> dict[str, str]:
    """`top` holds both the tree and the objects. `compiler` changes whenever that does."""
    settings = _settings()
    for name in _UNSAFE:
        settings.pop(f"CCACHE_{name}", None)
        settings[f"CCACHE_NO{name}"] = "1"
    if prefix:
        settings["CCACHE_PREFIX"] = " ".join(prefix)
    # So that it hits in another cache folder, and with the same compiler installed anew.
    return settings | {
        "CCACHE_BASEDIR": str(top),
        "CCACHE_COMPILERCHECK": f"string:{compiler}",
        "CCACHE_SLOPPINESS": "",
    }


def farm_size(wrapper: str) -> int:
    """How many files distcc's hosts take at once, or else 0."""
    for program in programs(wrapper):
        if Path(program).name == "distcc":
            said = process.run([program, "-j"], env=_settings(), check=False).stdout.strip()
            return int(said) if said.isdigit() else 0
    return 0


def check_result(wrapper: str, objects: Path, log: Path, signature: set[str]) -> None:
    """`signature` is what this machine's compiler writes into an object."""
    if missed := _KEPT_HERE.findall(log.read_text(errors="replace")):
        warn(
            f"distcc reached no server for {len(missed)} of the files, and compiled those here."
            f" Check DISTCC_HOSTS. Its reasons are in {log}"
        )
    comments = process.output(["readelf", "--string-dump=.comment", objects / "vmlinux"])
    found = set(re.findall(r"(?m)^ *\[ *\w+\] +(.*(?:GCC:|clang version).*)", comments))
    if others := sorted(found - signature):
        remove_tree(objects)
        clear = ", and clear ccache with `ccache -C`" if "ccache" in wrapper else ""
        raise Failure(
            f"{wrapper} had files compiled by {others[0]}, but the compiler here is {', '.join(signature)}",
            f"The objects were deleted. Install the same compiler on every server{clear}.",
        )
