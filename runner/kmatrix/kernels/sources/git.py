"""What git is asked: a commit's files, and which files of a folder are its own."""

import os
import tempfile
from pathlib import Path

from kmatrix.host import cache, process
from kmatrix.host.console import say, warn
from kmatrix.host.errors import BadInput, Failure
from kmatrix.host.urls import with_login
from kmatrix.plan.kernel_spec import Git

# Reading a user's repository must not refresh its index, and nothing may wait for a password.
_QUIET = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"}
_NO_SUCH_REF = 2
# Debian's trees ignore all of their top level.
_TOP_LEVEL = ("!/*/", "!/Makefile", "!/Kbuild", "!/Kconfig", "!/localversion*")


def _git(folder: Path, *arguments: str | Path) -> str:
    return os.fsdecode(process.run(["git", *arguments], cwd=folder, env=_QUIET).stdout).rstrip("\n")


def _commit(repository: Path, name: str) -> str:
    """The commit of that name, or nothing."""
    try:
        return _git(repository, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
    except Failure:
        return ""


def check_out(clone: Path, remote: Git) -> str:
    """Bring `clone/linux` to the ref, touching only the files that differ. Returns the commit."""
    url, ref = remote.url, remote.ref
    _git(clone, "init", "--quiet", "--bare", "git")
    (clone / "linux").mkdir(exist_ok=True)
    # The caller has the clone to itself, so these were left by a run that was killed.
    for lock in (*(clone / "git").glob("*.lock"), *(clone / "git/refs").rglob("*.lock")):
        lock.unlink()

    def git(*arguments: str) -> str:
        return _git(clone, "--git-dir=git", "--work-tree=linux", "-c", "core.autocrlf=false", *arguments)

    kept = f"refs/kmatrix/{ref.encode().hex()}"
    if os.path.isdir(url):
        ref = _commit(Path(url), ref) or ref  # a server knows no abbreviated IDs, but a folder can be asked
    commit = _commit(clone / "git", ref)
    if not commit.startswith(ref):
        say(f"Fetching {ref} from {url}")
        # A credential helper would be handed the password to keep.
        settings = ("-c", "credential.helper=") if ":" in remote.login else ()
        address = with_login(url, remote.login)
        try:
            git(*settings, "fetch", "--quiet", "--no-tags", "--depth=1", "--", address, f"+{ref}:{kept}")
        except Failure as failure:
            # The status of a fetch does not tell a missing ref from a dead network.
            ask = ["git", *settings, "ls-remote", "--exit-code", "--", address, ref]
            if process.run(ask, cwd=clone, env=_QUIET, check=False).returncode == _NO_SUCH_REF:
                hint = f"Name a branch, a tag or all 40 digits of a commit.\n{failure}"
                raise BadInput(f"{url} has no {ref}", hint) from None
            if not _commit(clone / "git", kept):
                raise Failure(str(failure), "Check the address, its credentials and the network.") from None
            warn(f"{ref} is used as it was last fetched, because {failure}")
        finally:
            (clone / "git/FETCH_HEAD").unlink(missing_ok=True)  # it holds the address
        commit = _commit(clone / "git", kept)
    git("read-tree", "--reset", "-u", commit)
    return commit


def describe(folder: Path) -> dict[str, str]:
    """The commit that a folder is on, if it is a repository that has one."""
    head = _commit(folder, "HEAD") if (folder / ".git").exists() else ""
    return {"commit": head} if head else {}


def own_files(folder: Path) -> list[str]:
    """Tracked and new files, without what a build in that folder left behind."""
    listing: tuple[str, ...] = (
        "ls-files",
        "-z",
        "--cached",
        "--others",
        "--exclude-per-directory=.gitignore",
    )
    if (ours := cache.root().resolve()).is_relative_to(folder):
        listing += (f"--exclude=/{ours.relative_to(folder)}/",)
    if (folder / ".git").exists():
        names = _git(folder, *listing)
    else:
        with tempfile.TemporaryDirectory() as empty:
            _git(folder, "init", "--quiet", "--bare", empty)
            keep = (f"--exclude={pattern}" for pattern in _TOP_LEVEL)
            names = _git(folder, f"--git-dir={empty}", "--work-tree=.", *listing, *keep)
    files = []
    for name in filter(None, names.split("\0")):
        if (folder / name).is_dir() and not (folder / name).is_symlink():
            inner = own_files(folder / name)  # a submodule, or a repository of its own
            files += [os.path.join(name, path) for path in inner]
        elif os.path.lexists(folder / name):
            files.append(name)
    return files
