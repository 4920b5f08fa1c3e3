"""Loading modules by name or alias. Under emulation, starting a program takes longer than loading one.

So the default root file system comes with an `Index`, and its small modules are loaded from here. All else is
left to modprobe, which can unpack xz and knows the configuration of a system that is not ours.
"""

import contextlib
import functools
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kmatrix.linux import kernel_log, libc, programs, sysfs

INDEX = "kmatrix.json"
_FINIT_MODULE = 313


class Index(NamedTuple):
    """`files` gives each module's file, after those that it depends on. `aliases` holds pairs of a pattern
    and a module, under the text before the pattern's first wildcard. Both have `_` for every `-` in a name.
    """

    files: dict[str, list[str]]
    aliases: dict[str, list[list[str]]]

    def modules(self, name: str) -> list[str]:
        """A name may end as a file's does, in .ko."""
        name = name.replace("-", "_")
        if _name(name) in self.files:
            return [_name(name)]
        pairs = (pair for end in range(len(name) + 1) for pair in self.aliases.get(name[:end], ()))
        # Python's own fnmatch would compile each pattern.
        return [module for pattern, module in pairs if not libc.call("fnmatch", pattern, name, 0)]


def load(*names: str) -> None:
    if not (index := _index(sysfs.real(f"{_folder()}/{INDEX}"))):
        if names:
            run("-a", *names)
        return
    for module in dict.fromkeys(module for name in names for module in index.modules(name)):
        files = [file for file in index.files[module] if not sysfs.exists(f"/sys/module/{_name(file)}")]
        if not all(file.endswith(".ko") for file in files):
            run(module)
        elif files:
            with kernel_log.silence():
                _insert(files)


def run(*arguments: str) -> None:
    if sysfs.exists(f"{_folder()}/modules.dep"):
        # BusyBox first offers each file as it is, and kernels that cannot unpack it complain.
        with kernel_log.silence():
            programs.run("modprobe", "-q", *arguments)


def options(module: str, cmdline: str) -> Iterator[str]:
    """The kernel leaves `module.option` to whoever loads the module. A value in quotes may hold blanks."""
    for word in re.findall(r'(?:[^\s"]|"[^"]*")+', cmdline) if '"' in cmdline else cmdline.split():
        name, dot, option = word.partition(".")
        if dot and name.replace("-", "_") == module:
            yield option


def _insert(files: Iterable[str]) -> None:
    cmdline = sysfs.read("/proc/cmdline")
    for file in files:
        with contextlib.suppress(OSError), open(sysfs.real(f"{_folder()}/{file}"), "rb", 0) as module:
            libc.call("syscall", _FINIT_MODULE, module.fileno(), " ".join(options(_name(file), cmdline)), 0)


def _name(file: str) -> str:
    return file.partition(".")[0]


def _folder() -> str:
    return f"/lib/modules/{os.uname().release}"


@functools.cache
def _index(path: str) -> Index | None:
    try:
        with open(path, "rb") as file:
            return Index(*json.load(file))
    except FileNotFoundError:
        return None
