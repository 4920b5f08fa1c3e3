"""From a `source` to a tree that can be compiled. Nothing of the user's is written to."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from kmatrix.host import cache, debian, process
from kmatrix.host.console import say, warn
from kmatrix.host.errors import BadInput, Failure
from kmatrix.host.files import make_writable, remove_tree
from kmatrix.kernels.config.kconfig import Symbol, read_symbols
from kmatrix.kernels.sources import git, kernel_org, mirror
from kmatrix.plan.kernel_spec import DebianPackage, Folder, Git, KernelOrg, KernelSpec, Tarball


@dataclass(frozen=True)
class Tree:
    """`identity` changes with the contents and holds no path. `origin` is for the results' reader."""

    path: Path
    identity: dict[str, str]
    origin: dict[str, str]

    @functools.cached_property
    def symbols(self) -> dict[str, Symbol]:
        return read_symbols(self.path)


@contextlib.contextmanager
def source_tree(spec: KernelSpec) -> Iterator[Tree]:
    """The patched tree, which stays as it is until the block ends.

    Its path stays the same over edits and commits, so that make compiles only what they changed.
    """
    with _unpatched(spec) as tree:
        if not spec.patches and not isinstance(spec.source, Folder):
            yield tree
            return
        with cache.workspace("copies", {"name": spec.name, "of": str(tree.path)}) as copy:
            files = git.own_files(tree.path) if isinstance(spec.source, Folder) else mirror.walk(tree.path)
            digest, fuzzy = mirror.update(copy, tree.path, files, spec.patches)
            for hunk in fuzzy:
                warn(f"kernels.{spec.name}: applied {hunk}. Check its place in {copy / 'linux'}")
            patches = ", ".join(f"{p.name} {cache.file_digest(p)[:16]}" for p in spec.patches)
            named = {"files": digest, **({"patches": patches} if patches else {})}
            fuzz = {"fuzz": ", ".join(fuzzy)} if fuzzy else {}
            yield Tree(copy / "linux", tree.identity | named, tree.origin | named | fuzz)


@contextlib.contextmanager
def _unpatched(spec: KernelSpec) -> Iterator[Tree]:
    match spec.source:
        case Git(url, ref) as remote:
            with cache.workspace("clones", {"name": spec.name, "url": url}) as clone:
                commit = {"commit": git.check_out(clone, remote)}
                _check_tree(clone / "linux", f"{ref} of {url}")
                yield Tree(clone / "linux", commit, commit)
            return
        case Folder(path):
            _check_tree(path, str(path))
            yield Tree(path.resolve(), {}, git.describe(path))
            return
        case DebianPackage(suite, name):
            tree = _from_debian(debian.archive(suite or debian.DEFAULT_SUITE), name)
        case KernelOrg(version):
            digest = kernel_org.checksum(version)
            tree = _unpacked(f"linux-{version}", digest, lambda _: kernel_org.download(version, digest))
        case Tarball(path):
            tree = _unpacked(path.name, cache.file_digest(path), lambda _: path)
        case _:
            raise BadInput("a ready-made kernel has no source")
    yield tree


def _from_debian(archive: debian.Archive, name: str) -> Tree:
    package = archive.package(name)
    if package.name == "linux-source":
        package = archive.package(package.depends[0])
    if not package.name.startswith("linux-source-"):
        raise BadInput(f"{name} is not a kernel's source", "Name a package such as linux-source-6.12.")

    def tarball(scratch: Path) -> Path:
        debian.unpack(archive.download(package), scratch)
        return next(scratch.glob("usr/src/linux-source-*.tar.*"))

    tree = _unpacked(f"{package.name} {package.version}", package.sha256, tarball)
    return replace(tree, origin={"package": package.name, "version": package.version, **tree.origin})


def _unpacked(name: str, digest: str, tarball: Callable[[Path], Path]) -> Tree:
    def unpack(entry: Path) -> None:
        scratch, top = entry / "scratch", entry / "top"
        scratch.mkdir()
        top.mkdir()
        path = tarball(scratch)
        say(f"Unpacking {name}")
        try:
            process.run(["tar", "--extract", "--no-same-owner", "--file", path.absolute()], cwd=top)
        except Failure as failure:
            raise BadInput(f"{name} cannot be unpacked: {failure}", failure.hint) from None
        make_writable(top)
        found = next((p.parents[2] for p in top.glob("*/arch/x86/Kconfig")), top)
        _check_tree(found, name)
        found.rename(entry / "linux")
        for folder in (scratch, top):
            remove_tree(folder)

    entry = cache.cached("trees", {"name": name, "sha256": digest}, unpack)
    return Tree(entry / "linux", {"sha256": digest}, {"sha256": digest})


def _check_tree(path: Path, name: str) -> None:
    for needed in ("Makefile", "Kconfig", "arch/x86/Kconfig"):
        if not (path / needed).is_file():
            raise BadInput(f"{name} is not a Linux tree: it has no {needed}", "Name the top of the tree.")
