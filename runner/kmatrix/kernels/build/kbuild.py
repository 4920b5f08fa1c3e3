"""Running a tree's Makefile with one toolchain, so that nothing of the host or the day gets into a kernel."""

import functools
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from kmatrix.host import cache, process, programs
from kmatrix.host.errors import BadInput
from kmatrix.kernels.build import wrappers
from kmatrix.kernels.build.failures import make_failure
from kmatrix.plan.kernel_spec import Toolchain

_FIXED = {
    "KBUILD_BUILD_USER": "kmatrix",
    "KBUILD_BUILD_HOST": "kmatrix",
    "KBUILD_BUILD_TIMESTAMP": "2000-01-01",
    "ZERO_AR_DATE": "1",
    # Old trees would name the builder's login and host as a package's maintainer.
    "DEBFULLNAME": "kmatrix",
    "DEBEMAIL": "kmatrix@kmatrix",
}
# Their versions are written into the configuration, and so into the kernel, even where they are not used.
ON_REQUEST = {"CONFIG_DEBUG_INFO_BTF=y": "PAHOLE", "CONFIG_RUST=y": "RUSTC"}


def with_tools(toolchain: Toolchain, kconfig: Collection[str]) -> Toolchain:
    """The toolchain, with the further programs that these options need."""
    tools = {variable: variable.lower() for line, variable in ON_REQUEST.items() if line in kconfig}
    return replace(toolchain, make=tuple(sorted((tools | dict(toolchain.make)).items())))


def jobs(toolchain: Toolchain) -> int:
    """Every core that this process may use, unless a build farm has more."""
    if not (setting := os.environ.get("KMATRIX_JOBS")):
        return max(len(os.sched_getaffinity(0)), wrappers.farm_size(toolchain.wrapper))
    if not re.fullmatch(r"[1-9][0-9]*", setting):
        raise BadInput(f"KMATRIX_JOBS is {setting!r}", "Set it to the number of compilers to run at once.")
    return int(setting)


def _search_path(toolchain: Toolchain) -> str:
    return os.pathsep.join(filter(None, [str(toolchain.binutils or ""), programs.search_path()]))


def _program(toolchain: Toolchain, gnu: str, llvm: str) -> str:
    """Kbuild's own rule for the names of its tools."""
    if toolchain.llvm:
        return toolchain.llvm + llvm if toolchain.llvm.endswith("/") else llvm + toolchain.llvm.lstrip("1")
    return dict(toolchain.make).get("CROSS_COMPILE", "") + gnu


def _compiler(toolchain: Toolchain) -> str:
    return toolchain.compiler or _program(toolchain, "gcc", "clang")


def _linker(toolchain: Toolchain) -> str:
    return dict(toolchain.make).get("LD") or _program(toolchain, "ld", "ld.lld")


def _find(toolchain: Toolchain, program: str) -> str:
    return shutil.which(program, path=_search_path(toolchain)) or programs.find(program)


def _version(program: str) -> str:
    return process.output([program, "--version"]).partition("\n")[0]


@functools.cache
def identity(toolchain: Toolchain) -> dict[str, str]:
    """What of a toolchain shapes a kernel. Where it is installed does not, nor does its wrapper."""
    compiler = _find(toolchain, _compiler(toolchain))
    linker = _find(toolchain, _linker(toolchain))
    # gcc is only a driver, and two builds of one version differ in the program behind it.
    proper = Path(process.output([compiler, "-print-prog-name=cc1"]).strip())
    tools = [_find(toolchain, value) for name, value in toolchain.make if name in ON_REQUEST.values()]
    return {
        **{Path(tool).name: _version(tool) for tool in tools},
        "compiler": _version(compiler),
        "compiler sha256": cache.file_digest(proper if proper.is_absolute() else Path(compiler)),
        "linker": _version(linker),
        **({"assembler": _version(_find(toolchain, "as"))} if toolchain.binutils else {}),
        **({"LLVM": "yes"} if toolchain.llvm else {}),
        **dict(toolchain.make),
    }


def signature(toolchain: Toolchain) -> set[str]:
    """What the compiler writes of itself into each object."""
    code = process.output([_find(toolchain, _compiler(toolchain)), "-S", "-xc", os.devnull, "-o", "-"])
    return set(re.findall(r'\.ident\s+"(.*)"', code))


def masquerading(toolchain: Toolchain) -> str:
    """The wrapper that the compiler's name leads to, if it does."""
    name = Path(_find(toolchain, _compiler(toolchain))).resolve().name
    return name if name in wrappers.MASQUERADING else ""


@functools.cache
def _accepts(toolchain: Toolchain, flag: str) -> bool:
    command = [_find(toolchain, _compiler(toolchain)), "-Werror", flag, "-E", "-xc", os.devnull]
    return process.run(command, check=False).returncode == 0


@functools.cache
def succeeds(toolchain: Toolchain, script: str) -> bool:
    """Run a shell script in an empty folder, with the tools that make will get as CC, HOSTCC and LD."""
    native = _program(replace(toolchain, make=()), "gcc", "clang")
    with tempfile.TemporaryDirectory() as folder:
        # A path may hold spaces, and the script splits these variables into words as make does.
        for name, tool in (("cc", _compiler(toolchain)), ("ld", _linker(toolchain))):
            Path(folder, name).write_text(f'exec {shlex.quote(_find(toolchain, tool))} "$@"')
        env = {
            "PATH": _search_path(toolchain),
            "CC": "sh ./cc",
            "LD": "sh ./ld",
            "HOSTCC": dict(toolchain.make).get("HOSTCC", native),
        }
        return process.run(["sh", "-c", script], cwd=Path(folder), env=env, check=False).returncode == 0


@dataclass(frozen=True)
class Kbuild:
    """`objects` is make's O= folder. What make prints is added to `log`."""

    tree: Path
    objects: Path
    toolchain: Toolchain
    log: Path

    def make(
        self,
        *words: str,
        env: Mapping[str, str] | None = None,
        watch: Callable[[str], None] = lambda line: None,
    ) -> None:
        """Run make for these targets and variables."""
        self.objects.mkdir(exist_ok=True)
        for program in wrappers.programs(self.toolchain.wrapper):
            _find(self.toolchain, program)
        wrapper, prefix = wrappers.prepare(self.toolchain.wrapper, self.objects.parent)
        variables = self._variables(wrapper)
        command = ["make", "--no-print-directory", f"-j{jobs(self.toolchain)}", *variables, *words]
        top = Path(os.path.commonpath([self.tree.resolve(), self.objects.resolve()]))
        settings = wrappers.environment(prefix, top, cache.key(identity(self.toolchain)))
        settings |= {**_FIXED, "PATH": _search_path(self.toolchain), **(env or {})}
        lines = []
        with (
            self.log.open("a", buffering=1) as log,
            process.start(command, cwd=self.tree, env=settings) as make,
        ):
            log.write(f"$ cd {self.tree} && {shlex.join(command)}\n")
            for raw in make.stdout or ():
                lines.append(raw.decode(errors="replace").rstrip())
                log.write(lines[-1] + "\n")
                watch(lines[-1])
            if make.wait():
                raise make_failure(lines, self.log, killed=make.returncode < 0)

    def _variables(self, wrapper: list[str]) -> list[str]:
        toolchain = self.toolchain
        # An empty LOCALVERSION keeps Kbuild from adding a + for a repository around the cache.
        variables = {"O": str(self.objects), "ARCH": "x86_64", "LOCALVERSION": ""}
        variables |= dict.fromkeys(ON_REQUEST.values(), "false") | dict(toolchain.make)
        if toolchain.llvm:
            variables["LLVM"] = toolchain.llvm
        variables["CC"] = " ".join([*wrapper, shlex.quote(_compiler(toolchain))])
        # Without these, the cache's path would be in __FILE__ and in debugging information.
        # ccache, which may also go by the compiler's name, hands on the tree's path as a relative one.
        tree, objects = self.tree.resolve(), self.objects.resolve()
        spellings = (str(tree), os.path.relpath(tree, objects))
        maps = (
            *(f"-fmacro-prefix-map={path}/=" for path in spellings),
            *(f"-fdebug-prefix-map={path}=." for path in (*spellings, objects)),
        )
        flags = [flag for flag in maps if _accepts(toolchain, flag.partition("=")[0] + "=a=b")]
        variables["KCPPFLAGS"] = " ".join([*flags, variables.get("KCPPFLAGS", "")]).strip()
        return [f"{name}={value}" for name, value in variables.items()]
