"""What git is asked: a commit's files, and which files of a folder are its own."""

import functools
import os
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from kmatrix.host import cache, process
from kmatrix.host.console import say, warn
from kmatrix.host.errors import BadInput, Failure, blame
from kmatrix.host.urls import with_login
from kmatrix.kernels.sources.contents import LINK, SourceFile
from kmatrix.plan.kernel_spec import Git, KernelSpec

# Reading a user's repository must not refresh its index, and nothing may ask for a password on the terminal.
# A commit's ID stands for its files in the cache, so `git replace` must not give it others.
_QUIET = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "GIT_NO_REPLACE_OBJECTS": "1"}
# Other variables of git's, such as the GIT_DIR of a hook, would lead it to another repository.
_OF_THE_USER = ("GIT_SSH", "GIT_SSL_", "GIT_HTTP_", "GIT_PROXY_", "GIT_ASKPASS", "GIT_CONFIG_")
_NO_SUCH_REF = 2
# Debian's trees ignore all of their top level.
_TOP_LEVEL = ("!/*/", "!/Makefile", "!/Kbuild", "!/Kconfig", "!/localversion*")


def _environment() -> dict[str, str]:
    """Nearly all of the user's, as a credential helper may need any variable."""
    ours = ("GIT_", "LC_", "LANGUAGE")
    return {
        k: v for k, v in os.environ.items() if k.startswith(_OF_THE_USER) or not k.startswith(ours)
    } | _QUIET


def ask(folder: Path, *arguments: str | Path) -> str:
    """What git prints there."""
    return os.fsdecode(process.run(["git", *arguments], cwd=folder, env=_environment()).stdout).rstrip("\n")


@dataclass(frozen=True)
class Commit:
    """Its files are read straight from the repository, which need have none checked out."""

    repository: Path
    id: str

    def states(self) -> Mapping[str, str]:
        return _listing(self)

    def read(self, names: Iterable[str]) -> Iterator[tuple[str, SourceFile]]:
        states = self.states()
        wanted = [(name, states[name].split()) for name in names if name in states]
        if not wanted:
            return
        command = ["git", "cat-file", "--batch", "--buffer"]
        with (
            process.in_memory("".join(f"{state[-1]}\n" for _, state in wanted).encode()) as ids,
            open(f"/proc/self/fd/{ids}", "rb") as feed,
            process.start(
                command, cwd=self.repository, env=_environment(), stdin=feed, stderr=subprocess.DEVNULL
            ) as git,
        ):
            assert git.stdout
            for name, (mode, _, _) in wanted:
                header = git.stdout.readline().split()
                size = int(header[2]) if header[1:2] == [b"blob"] else -1
                if size < 0 or len(data := git.stdout.read(size + 1)) <= size:
                    hint = "Check the repository with git fsck. A partial clone has to reach its remote."
                    raise Failure(f"{self.repository} lacks {name} of commit {self.id}", hint)
                yield name, SourceFile(mode, data[:-1])

    def links(self) -> Iterable[str]:
        return (name for name, state in self.states().items() if state.startswith(LINK))

    def lies_at(self, name: str) -> None:
        return None


# A listing takes 20 MB, and a matrix may have many commits.
@functools.lru_cache(maxsize=2)
def _listing(commit: Commit) -> dict[str, str]:
    lines = ask(commit.repository, "ls-tree", "-r", "-z", "--full-tree", commit.id).split("\0")[:-1]
    states = {name: state for state, _, name in (line.partition("\t") for line in lines) if " blob " in state}
    if outside := next((name for name in states if "/../" in f"/{name}/" or name.startswith("/")), None):
        raise BadInput(f"commit {commit.id} has a file outside its own tree: {outside}")
    return states


def commit_named(repository: Path, name: str) -> str:
    """The commit of that name, or nothing."""
    try:
        # In two steps, since all that follows :/ is a pattern.
        found = ask(repository, "rev-parse", "--verify", "--quiet", "--end-of-options", name)
        return ask(repository, "rev-parse", "--verify", "--quiet", f"{found}^{{commit}}")
    except Failure:
        return ""


def home(source: Git) -> str:
    """What all revisions of one repository have in common, whichever of its worktrees names them."""
    if not source.local:
        return source.url
    try:
        shared = Path(source.url, ask(Path(source.url), "rev-parse", "--git-common-dir")).resolve()
    except process.ProgramFailed as failure:
        hint = "Name a git checkout, or leave out git: to compile the folder as it is."
        raise BadInput(f"git cannot read {source.url}:\n{failure.printed.strip()}", hint) from None
    return str(shared.parent if shared.name == ".git" else shared)


def find_commit(source: Git) -> Commit:
    """A local repository is only read. From any other, the commit is fetched into the cache."""
    if not source.local:
        with cache.workspace("clones", {"name": source.url}) as clone:
            return Commit(clone / "git", _fetch(clone / "git", source))
    shared, folder = home(source), Path(source.url).resolve()
    if not (commit := commit_named(folder, source.ref)):
        raise BadInput(f"{folder} has no commit {source.ref}", _how_to_find(folder, source.ref))
    return Commit(Path(shared), commit)


def check_revisions(kernels: Iterable[KernelSpec]) -> None:
    """Those of local repositories, which takes no time and no network."""
    for kernel in dict.fromkeys(kernels):
        if isinstance(kernel.source, Git) and kernel.source.local:
            with blame(f"kernels.{kernel.name}"):
                find_commit(kernel.source)


def _how_to_find(folder: Path, ref: str) -> str:
    remotes = [f"{remote}/{ref}" for remote in ask(folder, "remote").split()]
    if tracked := next((name for name in remotes if commit_named(folder, name)), None):
        return f"Did you mean {tracked}?"
    if ask(folder, "rev-parse", "--is-shallow-repository") == "true":
        return (
            "It is a shallow clone. Bring that revision into it first, with `git fetch --depth=1 origin REF`"
            " or `git fetch --deepen=N`."
        )
    return "Name one revision as `git rev-parse` would take it there. A short ID must fit only one commit."


def prepare_clone(clone: Path) -> None:
    """A bare one in the cache. The caller has it to itself, so any lock was left by a run that was killed."""
    ask(clone.parent, "init", "--quiet", "--bare", clone)
    for lock in (*clone.glob("*.lock"), *(clone / "refs").rglob("*.lock")):
        lock.unlink()


def remote_settings(remote: Git) -> tuple[str, ...]:
    """For git in such a clone. A credential helper would be handed the password to keep."""
    return ("--git-dir=.", *(("-c", "credential.helper=") if ":" in remote.login else ()))


def _fetch(clone: Path, remote: Git) -> str:
    url, ref = remote.url, remote.ref
    prepare_clone(clone)
    if (commit := commit_named(clone, ref)).startswith(ref):
        return commit
    say(f"Fetching {ref} from {url}")
    kept = f"refs/kmatrix/{ref.encode().hex()}"
    settings, address = remote_settings(remote), with_login(url, remote.login)
    try:
        ask(clone, *settings, "fetch", "--quiet", "--no-tags", "--depth=1", "--", address, f"+{ref}:{kept}")
    except Failure as failure:
        # The status of a fetch does not tell a missing ref from a dead network.
        probe = ["git", *settings, "ls-remote", "--exit-code", "--", address, ref]
        if process.run(probe, cwd=clone, env=_environment(), check=False).returncode == _NO_SUCH_REF:
            hint = f"Name a branch, a tag or all 40 digits of a commit.\n{failure}"
            raise BadInput(f"{url} has no {ref}", hint) from None
        if not commit_named(clone, kept):
            raise Failure(str(failure), "Check the address, its credentials and the network.") from None
        warn(f"{ref} is used as it was last fetched, because {failure}")
    finally:
        (clone / "FETCH_HEAD").unlink(missing_ok=True)  # it holds the address
    return commit_named(clone, kept)


def describe(folder: Path) -> dict[str, str]:
    """The commit that a folder is on, if it is a repository that has one."""
    head = commit_named(folder, "HEAD") if (folder / ".git").exists() else ""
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
        names = ask(folder, *listing)
    else:
        with tempfile.TemporaryDirectory() as empty:
            ask(folder, "init", "--quiet", "--bare", empty)
            keep = (f"--exclude={pattern}" for pattern in _TOP_LEVEL)
            names = ask(folder, f"--git-dir={empty}", "--work-tree=.", *listing, *keep)
    files = []
    for name in filter(None, names.split("\0")):
        if (folder / name).is_dir() and not (folder / name).is_symlink():
            inner = own_files(folder / name)  # a submodule, or a repository of its own
            files += [os.path.join(name, path) for path in inner]
        elif os.path.lexists(folder / name):
            files.append(name)
    return files
