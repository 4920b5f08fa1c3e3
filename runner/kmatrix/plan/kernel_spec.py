"""A `[kernels.NAME]` table, checked. Nothing is downloaded or unpacked here."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pydantic import BaseModel, ConfigDict, Field

from kmatrix.host.errors import BadInput, suggest
from kmatrix.host.urls import split_login
from kmatrix.plan.document import existing_file, existing_folder, existing_path, shown
from kmatrix.plan.sources.patch_lists import Patch, patch_list

# The configurations that kmatrix ships, and the files in kernel-configs/ that make each.
FRAGMENTS = {"qemu": ("base", "qemu"), "metal": ("base", "qemu", "metal")}
CONFIGURATIONS = (*FRAGMENTS, "defconfig")
KCONFIG_LINE = re.compile(r'CONFIG_(\w+)=("(?:[^"\\\n]|\\.)*"|[\w-]+)|# CONFIG_(\w+) is not set', re.ASCII)

_SOURCE_FORMS = (
    'Use "debian:[SUITE/]PACKAGE", "kernel.org:VERSION", "kernel.org:6.12.*", "git:URL#REF", "host",'
    " a linux-source .deb, a tarball or a folder."
)
_BINARY_FORMS = (
    'Use "debian:[SUITE/]PACKAGE", "host", "installed:RELEASE", a bzImage, a unified kernel image, or one or'
    " a list of .deb, .rpm or .pkg.tar.zst files."
)
_PACKAGE = re.compile(r".*\.(deb|rpm|pkg\.tar(\.\w+)?)", re.IGNORECASE | re.DOTALL)
_DEBIAN = re.compile(r"debian:(?:([a-z][a-z-]*)/)?([a-z0-9][a-z0-9+.-]+(?:=[\w.+~:-]+)?)")
_KERNEL_ORG = re.compile(r"kernel\.org:v?(\d+\.\d+(?:\.\d+){0,2})")
_KERNEL_ORG_SERIES = re.compile(r"kernel\.org:v?(\d+\.\d+)\.[*xy]")
_RANGE = re.compile(r"\.\.|\^[!@-]|^\^")
# These decide where a build goes and what it is called, which the cache has to know.
_OWN_VARIABLES = re.compile(r"O|M|ARCH|LOCALVERSION|KERNELRELEASE|KCONFIG_CONFIG|KBUILD_(OUTPUT|BUILD_\w+)")
_TOOLCHAIN_KEYS = {"CC": "compiler", "LLVM": "llvm"}


class ToolchainTable(BaseModel):
    """What compiles this kernel, where the host's gcc will not do."""

    model_config = ConfigDict(extra="forbid", strict=True)

    compiler: str = Field("", description="The C compiler, such as gcc-9: a name or a path.")
    binutils: str = Field("", description="A folder that holds as, ld, objcopy and the rest.")
    llvm: bool | str = Field(False, description="Kbuild's LLVM=: true, a suffix such as -16, or a folder.")
    make: dict[str, str] = Field({}, description="Further variables for make, such as KCFLAGS.")
    wrapper: str = Field("", description="Put before the compiler: ccache, distcc. It changes no cache key.")


class KernelTable(BaseModel):
    """One source tree or one ready-made binary."""

    model_config = ConfigDict(extra="forbid", strict=True)

    source: str | None = Field(None, description=f"A tree to compile. {_SOURCE_FORMS}")
    binary: str | list[str] | None = Field(None, description=f"A ready-made kernel. {_BINARY_FORMS}")
    modules: str | None = Field(
        None, description="The lib/modules/RELEASE folder of a bare or unified image."
    )
    config: str | None = Field(None, description="qemu, metal (the default), defconfig, host or a path.")
    kconfig: list[str] = Field([], description="Options for every variant, such as CONFIG_HZ_1000=y.")
    patches: list[str] = Field([], description="Patch files, folders, globs or quilt series, in order.")
    toolchain: ToolchainTable | None = None


@dataclass(frozen=True)
class DebianPackage:
    """An empty `suite` is the default one. `name` may end in `=VERSION`."""

    suite: str
    name: str


@dataclass(frozen=True)
class KernelOrg:
    version: str


@dataclass(frozen=True)
class KernelOrgSeries:
    """Whichever release of a series such as 6.12 is the newest."""

    series: str


@dataclass(frozen=True)
class Git:
    """`login` is the secret that stood before the host in `url`. Nothing but the fetch may see it."""

    url: str
    ref: str
    login: str = field(default="", repr=False)

    @property
    def local(self) -> bool:
        return os.path.isabs(self.url) and os.path.isdir(self.url)


@dataclass(frozen=True)
class Tarball:
    path: Path


@dataclass(frozen=True)
class SourceDeb:
    path: Path


@dataclass(frozen=True)
class Folder:
    path: Path


@dataclass(frozen=True)
class PackageFiles:
    paths: tuple[Path, ...]


@dataclass(frozen=True)
class BzImage:
    """Bare, or inside a unified kernel image."""

    path: Path
    modules: Path | None = None


@dataclass(frozen=True)
class Host:
    """The running kernel."""


@dataclass(frozen=True)
class Installed:
    """A kernel of this host, by what `uname -r` would say."""

    release: str


Source = DebianPackage | KernelOrg | KernelOrgSeries | Git | Tarball | SourceDeb | Folder | Host
Binary = DebianPackage | PackageFiles | BzImage | Host | Installed


@dataclass(frozen=True)
class Toolchain:
    """`llvm` is the value of Kbuild's LLVM variable, or empty."""

    compiler: str = ""
    binutils: Path | None = None
    llvm: str = ""
    make: tuple[tuple[str, str], ...] = ()
    wrapper: str = ""


@dataclass(frozen=True)
class KernelSpec:
    """One of `source` and `binary` is set. `text` is that value as the matrix gave it, less credentials."""

    name: str
    text: str
    source: Source | None = None
    binary: Binary | None = None
    config: str | Path = "metal"
    kconfig: tuple[str, ...] = ()
    patches: tuple[Patch, ...] = ()
    toolchain: Toolchain = field(default_factory=Toolchain)

    @property
    def ready_made(self) -> bool:
        return self.binary is not None


def kernel_spec(name: str, table: KernelTable, folder: Path, *, replaced: bool = False) -> KernelSpec:
    """Relative paths are taken from `folder`, which holds the matrix file.

    A source that was `replaced` on the command line is taken from the working directory.
    """
    key = f"kernels.{name}"
    flag, start = (f"--kernel {name}", Path.cwd()) if replaced else ("", folder)
    if table.binary is not None and table.source is None:
        for setting in ("config", "kconfig", "patches", "toolchain"):
            if getattr(table, setting):
                hint = "Remove it, or give a source in place of the binary."
                raise BadInput(f"{key}.{setting}: a ready-made kernel is not compiled", hint)
        spec = binary_spec(name, flag or f"{key}.binary", table.binary, start)
        if isinstance(spec.binary, BzImage) and table.modules is not None:
            modules = existing_folder(f"{key}.modules", table.modules, folder)
            spec = replace(spec, binary=replace(spec.binary, modules=modules))
    elif table.source is not None and table.binary is None:
        text, login = split_login(table.source)
        source = _source(flag or f"{key}.source", text, start)
        spec = KernelSpec(
            name,
            text,
            source=replace(source, login=login) if isinstance(source, Git) else source,
            config=_config(f"{key}.config", "metal" if table.config is None else table.config, folder),
            kconfig=tuple(kconfig_line(f"{key}.kconfig", line) for line in table.kconfig),
            patches=patch_list(f"{key}.patches", table.patches, folder),
            toolchain=_toolchain(f"{key}.toolchain", table.toolchain or ToolchainTable(), folder),
        )
    else:
        hint = 'For example source = "debian:linux-source-6.12", or binary = "debian:linux-image-amd64".'
        raise BadInput(f"{key} needs exactly one of source and binary", hint)
    if table.modules is not None and not isinstance(spec.binary, BzImage):
        raise BadInput(
            f"{key}.modules goes only with a bare bzImage or a unified image",
            "Other kernels bring their own.",
        )
    return spec


def binary_spec(name: str, key: str, given: str | list[str], folder: Path) -> KernelSpec:
    texts = [given] if isinstance(given, str) else given
    return KernelSpec(name, ", ".join(texts), binary=_binary(key, texts, folder))


def _source(key: str, text: str, folder: Path) -> Source:
    if package := debian_package(text):
        return package
    if release := _KERNEL_ORG.fullmatch(text):
        # The first release of a series is 6.12 there, never 6.12.0.
        return KernelOrg(re.sub(r"^(\d+\.\d+)\.0$", r"\1", release[1]))
    if series := _KERNEL_ORG_SERIES.fullmatch(text):
        return KernelOrgSeries(series[1])
    # A tree may lie in a folder of that name.
    if text == "host" and not (folder / "host/Kconfig").exists():
        return Host()
    if text.startswith("kernel.org:") and "-rc" in text:
        raise BadInput(f"{key}: kernel.org lists no checksums of release candidates", 'Use "git:URL#TAG".')
    if git := re.fullmatch(r"git:([^#\0-][^#\0]*)(?:#(.*))?", text, re.DOTALL):
        return _git(key, git[1], "HEAD" if git[2] is None else git[2], folder)
    path = existing_path(key, text, folder, _SOURCE_FORMS)
    if path.is_dir():
        return Folder(path)
    if path.suffix.lower() != ".deb":
        return Tarball(path)
    if re.match(r"linux-(image|modules|binary)-", path.name):
        raise BadInput(
            f"{key}: {path} is a ready-made kernel", "Give it as binary, or name a linux-source .deb."
        )
    return SourceDeb(path)


def _git(key: str, place: str, ref: str, folder: Path) -> Git:
    url = f"git:{place}" if place.startswith("//") else place
    hint = "Name a checkout or a URL, as in git:linux#main."
    source = Git(url if re.match(r"[^/]+:", url) else str(existing_path(key, url, folder, hint)), ref)
    check_revision(key, ref)
    if not source.local and not re.fullmatch(r"\w[^\s~^:?*\[\\{]*", ref):
        hint = "Name a branch, a tag or all 40 digits of a commit. Only a local checkout takes any revision."
        raise BadInput(f"{key}: {shown(ref)} cannot be fetched from {url}", hint)
    return source


def check_revision(key: str, ref: str) -> None:
    """Refuse what cannot be one revision in any repository."""
    if not ref:
        hint = "Is a variable unset? Name a revision, or leave out the # for HEAD."
        raise BadInput(f"{key}: the revision is empty", hint)
    if not ref.isprintable() or ref.startswith("-"):
        raise BadInput(f"{key}: {shown(ref)} is not a revision")
    # What follows :/ or stands in braces is a pattern or a date.
    if not ref.startswith(":/") and _RANGE.search(re.sub(r"\{[^}]*\}", "{}", ref)):
        hint = "Name one commit, such as the range's last. To compare its two ends, give each to a kernel."
        raise BadInput(f"{key}: {shown(ref)} is a range, and one revision is wanted", hint)


def _binary(key: str, texts: list[str], folder: Path) -> Binary:
    if texts == ["host"]:
        return Host()
    if len(texts) == 1 and texts[0].startswith("installed:"):
        if not re.fullmatch(r"\d[^\s/]*", release := texts[0].removeprefix("installed:")):
            hint = 'Write it as `uname -r` would, as in "installed:6.1.0-40-amd64".'
            raise BadInput(f"{key}: {shown(release)} is not a kernel's release", hint)
        return Installed(release)
    if len(texts) == 1 and (package := debian_package(texts[0])):
        return package
    paths = tuple(existing_file(key, text, folder, _BINARY_FORMS) for text in texts)
    if paths and all(_PACKAGE.fullmatch(path.name) for path in paths):
        return PackageFiles(paths)
    if len(paths) != 1:
        raise BadInput(f"{key}: a list has to name packages", _BINARY_FORMS)
    return BzImage(paths[0])


def _config(key: str, text: str, folder: Path) -> str | Path:
    names = (*CONFIGURATIONS, "host")
    return text if text in names else existing_file(key, text, folder, suggest(text, names))


def kconfig_line(key: str, line: str) -> str:
    if not KCONFIG_LINE.fullmatch(line.strip()):
        hint = 'Write CONFIG_NAME=y, =m, =n, a number or a "string".'
        raise BadInput(f"{key}: {shown(line)} is not a Kconfig line", hint)
    return line.strip()


def options_of(lines: Sequence[str]) -> dict[str, str]:
    """What checked Kconfig lines set, by symbol."""
    matches = filter(None, map(KCONFIG_LINE.fullmatch, lines))
    return {match[1] or match[3]: match[2] or "n" for match in matches}


def debian_package(text: str) -> DebianPackage | None:
    found = _DEBIAN.fullmatch(text)
    return DebianPackage(found[1] or "", found[2]) if found else None


def _toolchain(key: str, table: ToolchainTable, folder: Path) -> Toolchain:
    for name, value in table.make.items():
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) or not value.isprintable():
            raise BadInput(f"{key}.make: {name!r} = {value!r} is not a make variable")
        if name in _TOOLCHAIN_KEYS:
            raise BadInput(f"{key}.make.{name} has a key of its own", f"Use {key}.{_TOOLCHAIN_KEYS[name]}.")
        if _OWN_VARIABLES.fullmatch(name):
            raise BadInput(f"{key}.make.{name} is set by kmatrix", "Remove it.")
    for setting in ("compiler", "llvm", "wrapper"):
        if not str(getattr(table, setting)).isprintable():
            raise BadInput(f"{key}.{setting} holds a control character")
    if isinstance(table.llvm, bool):
        llvm = "1" if table.llvm else ""
    elif re.fullmatch(r"-[\w.]+|1?", table.llvm):
        llvm = table.llvm
    else:
        llvm = f"{existing_folder(f'{key}.llvm', table.llvm, folder)}/"
    compiler = table.compiler
    if "/" not in compiler and " " in compiler:
        hint = f"A program such as ccache goes into {key}.wrapper, and flags into {key}.make.KCFLAGS."
        raise BadInput(f"{key}.compiler: {shown(compiler)} is more than one program", hint)
    _check_wrapper(f"{key}.wrapper", table.wrapper)
    return Toolchain(
        compiler=str(existing_file(f"{key}.compiler", compiler, folder)) if "/" in compiler else compiler,
        binutils=existing_folder(f"{key}.binutils", table.binutils, folder) if table.binutils else None,
        llvm=llvm,
        make=tuple(sorted(table.make.items())),
        wrapper=table.wrapper,
    )


def _check_wrapper(key: str, wrapper: str) -> None:
    words = wrapper.split()
    if words and "/" in words[0] and not os.path.isabs(words[0]):
        hint = "make runs it from another folder. Give its absolute path, or a name that is on PATH."
        raise BadInput(f"{key}: {shown(words[0])} is a relative path", hint)
    if words and re.fullmatch(r"(gcc|clang)(-[\d.]+)?", words[-1]):
        hint = "kmatrix adds the compiler, which has a key of its own."
        raise BadInput(f"{key}: leave out {words[-1]}", hint)
