"""Whether the modules that a matrix asks for will exist, checked before any kernel is compiled."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from kmatrix.host.errors import BadInput, suggest
from kmatrix.kernels.build.builds import Job
from kmatrix.kernels.kernel import Kernel
from kmatrix.kernels.sources.contents import Contents

_OBJECTS = re.compile(r"^[ \t]*obj-(\S.*?)[ \t]*[+:]?=(.*)", re.MULTILINE)


def check_modules(names: Sequence[str], binaries: Iterable[Kernel], jobs: Iterable[Job]) -> None:
    """Each of `machine.modules` has to be a module of some kernel, or be built into one."""
    if not names:
        return
    known = {name for kernel in binaries for name in _shipped(kernel)}
    if known.issuperset(map(_module, names)):
        return
    offered: dict[str, list[tuple[str, list[str]]]] = {}
    switched_off = {}
    for job in jobs:
        if (makefiles := job.tree.kconfig_digest) not in offered:
            offered[makefiles] = list(_offered(job.tree.contents))
        # Where makefiles tell nothing, the custom of naming a module for its option has to serve.
        for name, options in offered[makefiles] or [(option.lower(), [option]) for option in job.options]:
            if not options or any(job.options.get(option, "n") != "n" for option in options):
                known.add(name)
            else:
                switched_off[name] = options[0]
    for name in names:
        if known and _module(name) not in known:
            option = switched_off.get(_module(name))
            hint = (
                f'Add "CONFIG_{option}=m" to a kernel\'s kconfig.' if option else suggest(name, sorted(known))
            )
            raise BadInput(f"machine.modules: no kernel has a module {name}", hint)


def _module(file: str) -> str:
    """The kernel takes - and _ in a module's name for the same."""
    return re.sub(r".*/|\..*", "", file).replace("-", "_")


def _shipped(kernel: Kernel) -> Iterator[str]:
    for index in ("modules.dep", "modules.builtin"):
        if kernel.modules and (kernel.modules / index).exists():
            yield from map(_module, (kernel.modules / index).read_text().split())


def _offered(tree: Contents) -> Iterator[tuple[str, list[str]]]:
    """Each object that a makefile may build, with the options that decide whether it does."""
    makefiles = (name for name in tree.states() if os.path.basename(name) in ("Makefile", "Kbuild"))
    for _, makefile in tree.read(makefiles):
        text = makefile.data.decode(errors="replace").replace("\\\n", " ")
        for condition, objects in _OBJECTS.findall(text):
            # A variable stands for objects that are listed elsewhere in the file.
            for file in re.findall(r"[\w-]+\.o\b", text if "$" in objects else objects):
                yield _module(file), re.findall(r"CONFIG_(\w+)", condition)
