"""ccache, distcc and their like. No cache key names them, so they must not change the kernel."""

import itertools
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
_PATHS = ("_DIR", "_HOME", "_CONFIGPATH", "_LOGFILE")
# They can go by a compiler's name, through a link on PATH such as /usr/lib/ccache/gcc.
MASQUERADING = ("ccache", "distcc", "icecc")
# With any of these, ccache can return an outdated object.
_UNSAFE = {
    "DEPEND": "it would not see that a file has an .incbin",
    "HARDLINK": "objtool edits objects in place",
}
_DISTRIBUTE = """#!/bin/sh
# distcc gets only C files. It would answer --version as x86_64-linux-gnu-gcc, and the kernel holds that text.
remote= more=
for word; do
    case $word in
    # A server lacks the file that an .incbin names, and distcc would shun it for a minute after that failure.
    *.c | *.i) grep -qsF .incbin "$word" || remote=yes ;;
    # Linux gives this to clang alone. A server gets preprocessed code, so clang would refuse
    # -fmacro-prefix-map there, and warn of what it lets pass in a macro.
    -Werror=unused-command-line-argument)
        more="-Wno-unused-command-line-argument -Wno-unused-value -Wno-constant-logical-operand
              -Wno-misleading-indentation -Wno-parentheses-equality" ;;
    esac
done
[ "$remote" ] || exec "$@"
exec {} "$@" $more
"""
_DISTCC_SAYS = re.compile(r"^distcc\[\d+\] (?:\(\w+\) )?(ERROR|Warning): (.*)", re.MULTILINE)


def _settings() -> dict[str, str]:
    settings = {name: value for name, value in os.environ.items() if name.startswith(_SETTINGS)}
    # The compiler runs among the objects, where a relative path would lead elsewhere.
    for name, value in settings.items():
        if name.endswith(_PATHS) and value and not value.startswith("$"):
            settings[name] = str(Path(value).absolute())
    # It would keep distcc's complaints out of the build's log.
    settings.pop("DISTCC_LOG", None)
    return settings


def _split(wrapper: str) -> tuple[list[str], list[str]]:
    """ccache with its own settings, if it comes first, and the rest."""
    words = wrapper.split()
    if not words or Path(words[0]).name != "ccache":
        return [], words
    ccache = [words[0], *itertools.takewhile(lambda word: "=" in word, words[1:])]
    if rest := words[len(ccache) :]:
        return ccache, rest
    # From CCACHE_PREFIX or a ccache.conf.
    prefix = process.run([words[0], "--get-config", "prefix_command"], env=_settings(), check=False).stdout
    return ccache, os.fsdecode(prefix).split()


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
        "CCACHE_IGNOREHEADERS": "",
        "CCACHE_IGNOREOPTIONS": "",
    }


def farm_size(wrapper: str) -> int:
    """How many files distcc's hosts take at once, or else 0."""
    for program in programs(wrapper):
        if Path(program).name == "distcc":
            said = process.run([program, "-j"], env=_settings(), check=False).stdout.strip()
            return int(said) if said.isdigit() else 0
    return 0


def warn_of_servers(log: Path) -> None:
    """distcc goes on without a server that is down or that fails, and the build is only slower."""
    said = _DISTCC_SAYS.findall(log.read_text(errors="replace"))
    errors = [text for level, text in said if level == "ERROR"]
    here = sum(text.startswith("failed to distribute") for _, text in said)
    if errors or here:
        effect = f"compiled {here} of the files here" if here else "did without a server"
        cause = errors[0] if errors else said[0][1]
        warn(f"distcc {effect}: {cause}\nCheck its hosts and their logs. All that it said is in {log}")


def check_compiler(wrapper: str, objects: Path, signature: set[str]) -> None:
    """`signature` is what this machine's compiler writes into an object."""
    modules = [path.relative_to(objects) for path in objects.rglob("*.ko")]
    comments = process.output(["readelf", "--string-dump=.comment", "vmlinux", *modules], cwd=objects)
    found = set(re.findall(r"(?m)^ *\[ *\w+\] +(.*(?:GCC:|clang version).*)", comments))
    if others := sorted(found - signature):
        remove_tree(objects)
        clear = ", and clear ccache with `ccache -C`" if "ccache" in wrapper else ""
        raise Failure(
            f"{wrapper} had files compiled by {others[0]}, but the compiler here is {', '.join(signature)}",
            f"The objects were deleted. Install the same compiler on every server{clear}.",
        )
