"""From a `source` to a tree that can be compiled. Nothing of the user's is written to."""

import contextlib
import functools
import os
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from kmatrix.host import cache, debian, process
from kmatrix.host.console import say, warn
from kmatrix.host.errors import BadInput, blame
from kmatrix.host.files import make_writable, remove_tree
from kmatrix.kernels.build import kbuild
from kmatrix.kernels.sources import archives, fixes, git, kernel_org, linked, mirror
from kmatrix.kernels.sources.contents import LINK, Changed, Contents, InFolder, walk
from kmatrix.kernels.sources.host_apt import host_apt
from kmatrix.kernels.sources.patches import patched
from kmatrix.kernels.sources.tree import Tree
from kmatrix.plan.kernel_spec import (
    DebianPackage,
    Folder,
    Git,
    Host,
    KernelOrg,
    KernelOrgSeries,
    KernelSpec,
    Source,
    SourceDeb,
    Tarball,
)
from kmatrix.plan.sources.patch_lists import Patch

_NEEDED = ("Makefile", "Kconfig", "arch/x86/Kconfig")
_LISTED_PATCHES = 10


@contextlib.contextmanager
def source_trees(specs: Iterable[KernelSpec]) -> Iterator[dict[KernelSpec, Tree]]:
    """Each tree with its patches and build fixes, which stays as it is until the block ends.

    A source is read once, so all of its kernels and builds share one state of it.
    """
    sources = {spec: _resolved(spec.source) for spec in specs}
    with contextlib.ExitStack() as held:
        unpatched: dict[Source, Tree] = {}
        trees = {}
        # In one order, so that two runs cannot each wait for the other's copy of a folder.
        for spec, source in sorted(sources.items(), key=lambda item: repr(item[1])):
            with blame(f"kernels.{spec.name}"):
                if source not in unpatched:
                    unpatched[source] = _unpatched(source, held)
                trees[spec] = _changed(spec, unpatched[source])
        yield trees


def _resolved(source: Source | None) -> Source:
    if source is None:
        raise BadInput("a ready-made kernel has no source")
    return Folder(source.path.resolve()) if isinstance(source, Folder) else source


def _changed(spec: KernelSpec, tree: Tree) -> Tree:
    contents, fuzzy = patched(tree.contents, spec.patches)
    # After the patches, which were made against the tree as it came and may hold a fix already.
    files = {name: file for name, file in contents.read(fixes.named_files()) if file.mode != LINK}
    fixed = fixes.lacking(
        {name: file.data for name, file in files.items()}, functools.partial(kbuild.succeeds, spec.toolchain)
    )
    changes = {
        **contents.changes,
        **linked.in_place_of_links(contents),
        **{name: replace(files[name], data=data) for name, data in fixed.files.items()},
    }
    if not changes:
        return tree
    for hunk in fuzzy:
        warn(f"kernels.{spec.name}: applied {hunk}. Check that it went to the right place.")
    told = {
        "files": cache.key({**tree.identity, "changes": {n: f and f.state for n, f in changes.items()}}),
        "patches": _listed(spec.patches),
        "build fixes": ", ".join(fixed.names),
    }
    if fixed.names:
        words = f"{spec.name} is older than the tools, so its copy gets build fixes: {told['build fixes']}"
        say(textwrap.fill(words, 110, subsequent_indent="  "))
    named = {key: value for key, value in told.items() if value}
    fuzz = {"fuzz": ", ".join(fuzzy)} if fuzzy else {}
    return Tree(
        Changed(tree.contents, changes), tree.family, tree.identity | named, tree.origin | named | fuzz
    )


def _listed(patches: tuple[Patch, ...]) -> str:
    names = [f"{p.path.name}{' -R' * p.reverse} {cache.file_digest(p.path)[:16]}" for p in patches]
    if (more := len(names) - _LISTED_PATCHES) > 1:
        names[_LISTED_PATCHES - 1 : -1] = [f"{more} more"]
    return ", ".join(names)


def _unpatched(source: Source, held: contextlib.ExitStack) -> Tree:
    match source:
        case Git(url, ref):
            commit = git.find_commit(source)
            _check_tree(commit.states().__contains__, f"{ref} of {url}")
            named = {"commit": commit.id}
            return Tree(commit, _family(git.home(source), commit), named, named)
        case Folder(path):
            _check_tree(lambda name: (path / name).is_file(), str(path))
            # Builds start from a copy, so that the user can go on editing.
            copy = held.enter_context(cache.workspace("copies", {"name": str(path), "as": "last seen"}))
            users = linked.folder_as_it_is(path)
            seen = InFolder(mirror.update(copy, users), users.states(), own=True)
            named = {"files": cache.key(users.states())}
            return Tree(seen, _family(str(path), seen), named, git.describe(path) | named)
        case DebianPackage(suite, name):
            return _from_debian(debian.archive(suite or debian.DEFAULT_SUITE), name)
        case KernelOrg(version):
            return _from_kernel_org(version, kernel_org.checksum(version))
        case KernelOrgSeries(series):
            version, digest = kernel_org.newest(series)
            tree = _from_kernel_org(version, digest)
            return replace(tree, origin={"version": version, **tree.origin})
        case Tarball(path):
            return _unpacked(path.name, cache.file_digest(path), lambda _: path)
        case SourceDeb(path):
            return _from_package(*archives.name_and_version(path), cache.file_digest(path), lambda _: path)
        case Host():
            return _from_host()


def _family(home: str, contents: Contents) -> dict[str, str]:
    """Two series have next to no object in common, and would only overwrite each other's."""
    text = "".join(file.data.decode(errors="replace") for _, file in contents.read(["Makefile"]))
    return {"name": home, "version": ".".join(re.findall(r"(?m)^(?:VERSION|PATCHLEVEL) *= *(\d+)", text))}


def _from_kernel_org(version: str, digest: str) -> Tree:
    return _unpacked(f"linux-{version}", digest, lambda _: kernel_org.download(version, digest))


def _from_debian(archive: debian.Archive, name: str) -> Tree:
    package = archive.package(name)
    if package.name == "linux-source":
        package = archive.package(package.depends[0])
    if not package.name.startswith("linux-source-"):
        raise BadInput(f"{name} is not a kernel's source", "Name a package such as linux-source-6.12.")
    return _from_package(package.name, package.version, package.sha256, lambda _: archive.download(package))


def _from_host() -> Tree:
    with host_apt() as apt:
        image, offer = apt.newest(os.uname().release)
        say(f"The host's {image.name} {image.version} leads to {offer.name} {offer.version}")
        return _from_package(offer.name, offer.version, offer.sha256, functools.partial(apt.download, offer))


def _from_package(name: str, version: str, digest: str, fetch: Callable[[Path], Path]) -> Tree:
    tree = _unpacked(f"{name} {version}", digest, fetch)
    return replace(tree, origin={"package": name, "version": version, **tree.origin})


def _unpacked(name: str, digest: str, fetch: Callable[[Path], Path]) -> Tree:
    """`fetch` gives the tarball or the package. It is lent a folder to download into."""

    def unpack(entry: Path) -> None:
        scratch, top = entry / "scratch", entry / "top"
        scratch.mkdir()
        top.mkdir()
        path = fetch(scratch)
        say(f"Unpacking {name}")
        try:
            archives.unpack(path.absolute(), top, scratch)
        except process.ProgramFailed as failure:
            raise BadInput(f"{name} cannot be unpacked: {failure}", failure.hint) from None
        make_writable(top)
        found = next((p.parents[2] for p in top.glob("*/arch/x86/Kconfig")), top)
        _check_tree(lambda file: (found / file).is_file(), name)
        found.rename(entry / "linux")
        for folder in (scratch, top):
            remove_tree(folder)

    family = {"name": name, "sha256": digest}
    folder = cache.cached("trees", family, unpack) / "linux"
    # It never changes, so its files need not be read to be told apart from patched ones.
    contents = InFolder(folder, dict.fromkeys(walk(folder), digest[:16]), own=True)
    return Tree(contents, family, {"sha256": digest}, {"sha256": digest})


def _check_tree(has: Callable[[str], bool], name: str) -> None:
    for needed in _NEEDED:
        if not has(needed):
            raise BadInput(f"{name} is not a Linux tree: it has no {needed}", "Name the top of the tree.")
