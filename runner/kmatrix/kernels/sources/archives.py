"""Unpacking a tree from a tarball, a linux-source .deb or a source package."""

from pathlib import Path

from kmatrix.host import debian, process
from kmatrix.host.errors import BadInput
from kmatrix.kernels.sources.contents import walk


def name_and_version(deb: Path) -> tuple[str, str]:
    try:
        shown = process.output(["dpkg-deb", "--show", deb.absolute()])
    except process.ProgramFailed as failure:
        raise BadInput(f"{deb} cannot be read: {failure}", "Download the package again.") from None
    name, _, version = shown.strip().partition("\t")
    return name, version


def unpack(path: Path, top: Path, scratch: Path) -> None:
    """The tree is then `top` or a folder in it."""
    if path.suffix == ".dsc":
        _unpack_source_package(path, top / "linux")
    else:
        tarball = _tarball_in(path, scratch / "package") if path.suffix.lower() == ".deb" else path
        process.run(["tar", "--extract", "--no-same-owner", "--file", tarball], cwd=top)


def _tarball_in(deb: Path, folder: Path) -> Path:
    """Debian keeps it in /usr/src. Ubuntu has a link there, and the tarball in a folder beside that."""
    debian.unpack(deb, folder)
    files = (folder / name for name in walk(folder))
    if found := [path for path in files if path.match("linux-*source-*.tar*") and not path.is_symlink()]:
        return min(found)
    depends = process.output(["dpkg-deb", "--field", deb, "Depends"]).split(",")[0].strip()
    hint = f"It only depends on {depends}. Name that package." if depends.startswith("linux-source-") else ""
    raise BadInput(f"{deb} holds no kernel source", hint or "Name a package such as linux-source-6.12.")


def _unpack_source_package(dsc: Path, tree: Path) -> None:
    # apt has checked its files. The uploader's own signature would need a keyring that few hosts have.
    process.run(["dpkg-source", "--no-check", "--no-copy", "--extract", dsc, tree])
    # Ubuntu's changes come as a plain diff, in which a new script cannot be executable.
    for path in (tree / "scripts" / name for name in walk(tree / "scripts")):
        if not path.is_symlink() and path.read_bytes().startswith(b"#!"):
            path.chmod(0o755)
