"""The history that is searched. A user's repository is only read, and a remote one is kept in the cache."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from kmatrix.bisect.evidence import CommitPair
from kmatrix.host import cache, process
from kmatrix.host.console import say, warn
from kmatrix.host.errors import BadInput, blame
from kmatrix.host.urls import with_login
from kmatrix.kernels.sources import git
from kmatrix.plan.kernel_spec import Folder, Git, KernelSpec, check_revision


def short(commit: str) -> str:
    return commit[:12]


@dataclass(frozen=True)
class GitHistory:
    folder: Path

    def path(self, start: str, end: str) -> Sequence[str]:
        listing = _ask(self.folder, "rev-list", "--parents", "--ancestry-path", f"{start}..{end}", "--")
        parents = {line[0]: line[1:] for line in map(str.split, listing.splitlines())}
        path = [end]
        while path[-1] != start:
            path.append(next(parent for parent in parents[path[-1]] if parent in parents or parent == start))
        return path[::-1]

    def branches(self, parent: str, commit: str) -> Sequence[tuple[str | None, str]]:
        others = [tip for tip in _ask(self.folder, "rev-parse", f"{commit}^@").split() if tip != parent]
        return [(self.fork(parent, tip), tip) for tip in others]

    def between(self, start: str, end: str) -> Sequence[str]:
        return _ask(self.folder, "rev-list", "--topo-order", "--reverse", f"{start}..{end}", "--").split()

    def fork(self, one: str, other: str) -> str | None:
        """The last commit that both have."""
        try:
            return _ask(self.folder, "merge-base", one, other)
        except process.ProgramFailed as failure:
            if failure.printed:
                raise
            return None

    def subject(self, commit: str) -> str:
        return _ask(self.folder, "rev-list", "-1", "--format=%s", commit, "--").partition("\n")[2]

    def ends(self, good: str, bad: str) -> CommitPair:
        """The IDs of the two revisions, if the first leads to the second."""
        first, last = self._commit("--good", good), self._commit("--bad", bad)
        if first == last:
            raise BadInput(f"--good and --bad are the same commit, {short(first)}")
        if (fork := self.fork(first, last)) == first:
            return first, last
        if fork == last:
            raise BadInput(
                f"--bad {bad} is older than --good {good}",
                "Are they swapped? bisect looks for what made a later kernel slower.",
            )
        if fork:
            hint = f"Their branches part at {short(fork)}. Try --good {short(fork)}."
        elif _ask(self.folder, "rev-parse", "--is-shallow-repository") == "true":
            hint = "This is a shallow clone. Bring the commits between them with `git fetch --unshallow`."
        else:
            hint = "They have no commit in common."
        raise BadInput(f"--good {good} is not an ancestor of --bad {bad}", hint)

    def _commit(self, flag: str, ref: str) -> str:
        with blame(flag):
            return git.find_commit(Git(str(self.folder), ref)).id


# Each step of a search asks again, and only about IDs, whose answers do not change.
_ask = functools.cache(git.ask)


def open_repository(spec: KernelSpec, good: str, bad: str) -> GitHistory:
    check_revision("--good", good)
    check_revision("--bad", bad)
    match spec.source:
        case Git() as remote if not remote.local:
            return GitHistory(_mirror(remote, (good, bad)))
        case Git(url):
            return GitHistory(Path(url))
        case Folder(path) if (path / ".git").exists() or (path / "HEAD").is_file():
            return GitHistory(path.resolve())
    raise BadInput(
        f"kernels.{spec.name}: {spec.text} has no git history to search",
        'Set source to the top of a git checkout, or to "git:URL".',
    )


def _mirror(remote: Git, refs: Sequence[str]) -> Path:
    """With all branches and tags. A build alone would fetch one commit, and none of its history."""
    with cache.workspace("mirrors", {"name": remote.url}) as entry:
        clone = entry / "git"
        git.prepare_clone(clone)

        def lacking() -> list[str]:
            return [ref for ref in refs if not git.commit_named(clone, ref)]

        if all(git.commit_named(clone, ref) == ref for ref in refs):
            return clone
        say(f"Fetching the history of {remote.url}")
        try:
            _fetch(clone, remote, "--prune", "+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
        except process.ProgramFailed as failure:
            if lacking():
                failure.hint = "Check the address, its credentials and the network."
                raise
            warn(f"{remote.url} is used as it was last fetched, because {failure}")
            return clone
        # What is neither a branch nor a tag, such as HEAD or refs/pull/1/head, has to be asked for by name.
        for name in {re.split(r"[~^]", ref)[0] for ref in refs}:
            if name == "HEAD" or name.startswith("refs/") or not git.commit_named(clone, name):
                _fetch_by_name(clone, remote, name)
        if missing := lacking():
            raise BadInput(f"{remote.url} has no commit {missing[0]}", "Name a branch, a tag or a commit.")
        return clone


def _fetch_by_name(clone: Path, remote: Git, name: str) -> None:
    kept = name if name.startswith("refs/") else f"refs/{name}"
    if name == "HEAD" or re.fullmatch(r"[0-9a-f]{40,}", name):
        kept = f"refs/kmatrix/{name}"
    try:
        _fetch(clone, remote, "--no-prune", f"+{name}:{kept}")
    except process.ProgramFailed:
        return  # the caller finds it missing
    if name == "HEAD":
        git.ask(clone, "--git-dir=.", "symbolic-ref", "HEAD", kept)


def _fetch(clone: Path, remote: Git, prune: str, *refspecs: str) -> None:
    settings = git.remote_settings(remote)
    # FETCH_HEAD would keep the password.
    flags = ("--quiet", "--no-tags", "--no-write-fetch-head", "--update-shallow", prune)
    git.ask(clone, *settings, "fetch", *flags, "--", with_login(remote.url, remote.login), *refspecs)
