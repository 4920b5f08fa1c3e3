"""One state of a kernel's source. Its files are laid out only when Kbuild has work to do on them."""

import contextlib
import functools
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from kmatrix.host import cache
from kmatrix.kernels.build.kbuild import Kbuild
from kmatrix.kernels.config.kconfig import Symbol, read_symbols
from kmatrix.kernels.sources import mirror
from kmatrix.kernels.sources.contents import Contents
from kmatrix.plan.kernel_spec import Toolchain

_CODE = (".c", ".h", ".S", ".rs", ".dts", ".dtsi", ".dtso")
NOT_FOR_X86 = re.compile(r"Documentation/|tools/|MAINTAINERS|arch/(?!x86/)[^/]*/")


def _configures(name: str) -> bool:
    """Whether `make olddefconfig` and its like may read that file."""
    if name.startswith("scripts/") or "Kconfig" in name:
        return True
    return not name.endswith(_CODE) and not NOT_FOR_X86.match(name)


@dataclass(frozen=True)
class Tree:
    """`identity` changes with the contents and holds no path. `origin` is for the results' reader.

    The trees of one `family`, such as a repository's commits, take turns in one folder and share objects.
    """

    contents: Contents
    family: dict[str, str]
    identity: dict[str, str]
    origin: dict[str, str]

    @contextlib.contextmanager
    def laid_out(self) -> Iterator[Path]:
        """All files. Only those that differ from the family's last tree are new to make."""
        with cache.workspace("copies", self.family) as copy:
            yield mirror.update(copy, self.contents)

    @functools.cached_property
    def kconfig_digest(self) -> str:
        """Of all that a configuration can depend on. Most commits and patches leave it as it is."""
        return cache.key({name: state for name, state in self.contents.states().items() if _configures(name)})

    @contextlib.contextmanager
    def configurer(self, toolchain: Toolchain) -> Iterator[Kbuild]:
        """Kbuild among just the files of `kconfig_digest`, so that it can depend on no others.

        It has no wrapper, since Kconfig takes a farm's failure for a flag that the compiler lacks.
        """
        with self._kconfig_files() as tree:
            make = Kbuild(
                tree, tree.with_name("build"), replace(toolchain, wrapper=""), tree.with_name("configure.log")
            )
            make.objects.mkdir(exist_ok=True)
            make.log.write_text("")
            yield make

    @contextlib.contextmanager
    def _kconfig_files(self) -> Iterator[Path]:
        with cache.workspace("objects", {**self.family, "for": "Kconfig"}) as folder:
            yield mirror.update(folder, self.contents, only=_configures)

    @functools.cached_property
    def symbols(self) -> dict[str, Symbol]:
        def read(entry: Path) -> None:
            with self._kconfig_files() as tree:
                (entry / "symbols.json").write_text(json.dumps(read_symbols(tree), default=vars))

        recipe = cache.recipe(read_symbols.__code__.co_filename)
        inputs = {"source": self.kconfig_digest, "recipe": recipe}
        return _stored_symbols(cache.cached("configs", inputs, read, name="options of a tree"))

    def finds(self, path: str) -> bool:
        """Whether a file or a folder that an option names exists. Kbuild looks for it from the tree's top."""
        if os.path.isabs(path):
            return os.path.exists(path)
        name = os.path.normpath(path)
        return any(file == name or file.startswith(f"{name}/") for file in self.contents.states())


@functools.lru_cache(maxsize=4)
def _stored_symbols(entry: Path) -> dict[str, Symbol]:
    return {name: Symbol(**row) for name, row in json.loads((entry / "symbols.json").read_text()).items()}
