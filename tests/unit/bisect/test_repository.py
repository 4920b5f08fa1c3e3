"""The search through real git histories with merges, and the revisions that are refused."""

import math
import re
import subprocess

import pytest

from kmatrix.bisect.repository import GitHistory, open_repository
from kmatrix.host.errors import BadInput, Failure
from kmatrix.plan.kernel_spec import Folder, Git, KernelSpec
from tests.unit.bisect.simulation import Simulation

# Each commit with its parents. s forks before g, the good one. t merges main on its way. u has its own root.
GRAPH = """
root; g root; s1 root; s2 s1; s3 s2; s4 s3; a g; b a; m1 b s4; c m1
t1 a; t2 t1; t3 t2 c; t4 t3; d c; m2 d t4; x1 d; y1 d; y2 y1; m3 m2 x1 y2; u1; u2 u1; m4 m3 u2; bad m4
"""


def git(folder, *arguments, given=None):
    return subprocess.check_output(["git", *arguments], cwd=folder, input=given, text=True).strip()


class History:
    def __init__(self, folder):
        self.folder, stream = folder, ""
        self.parents = {w[0]: w[1:] for w in map(str.split, GRAPH.strip().replace("\n", ";").split(";"))}
        for time, (name, parents) in enumerate(self.parents.items(), 1):
            stream += f"commit refs/heads/{name}\ncommitter a <a@b> {time} +0000\ndata {len(name)}\n{name}\n"
            stream += "".join(f"{'merge' if at else 'from'} refs/heads/{p}\n" for at, p in enumerate(parents))
        git(folder, "init", "-q", "-b", "bad")
        git(folder, "fast-import", "--quiet", given=stream)
        self.ids = dict(zip(self.parents, git(folder, "rev-parse", *self.parents).split(), strict=True))
        self.names = {commit: name for name, commit in self.ids.items()}

    def holds(self, name):
        return {name}.union(*map(self.holds, self.parents[name]))

    def search(self, *causes, good="g", **broken):
        """A cause is the commits that together cost 20%."""

        def cost(commit):
            return math.prod(1.2 for cause in causes if set(cause.split()) <= self.holds(self.names[commit]))

        broken = {kind: frozenset(map(self.ids.get, names.split())) for kind, names in broken.items()}
        answer = Simulation(cost, 0.001, **broken).run(
            self.ids[good], self.ids["bad"], GitHistory(self.folder)
        )
        return sorted((each.kind, *sorted(map(self.names.get, each.commits))) for each in answer.culprits)


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    return History(tmp_path_factory.mktemp("history"))


@pytest.mark.parametrize("name", ["a", "s1", "s3", "s4", "c", "t1", "t2", "t4", "x1", "y1", "y2", "bad"])
def test_a_merge_is_followed_into_its_branch(history, name):
    assert history.search(name) == [("commit", name)]


def test_culprits_in_two_branches_of_one_merge_are_both_found(history):
    assert history.search("x1", "y2", "s2") == [("commit", "s2"), ("commit", "x1"), ("commit", "y2")]


@pytest.mark.parametrize(("cause", "merge"), [("m1", "m1"), ("b s2", "m1"), ("t3", "t3"), ("x1 y1", "m3")])
def test_a_merge_is_named_where_no_branch_is_slower_alone(history, cause, merge):
    assert history.search(cause) == [("merge", merge)]


def test_good_may_lie_on_a_merged_branch(history):
    assert history.search("s3", good="s1") == [("commit", "s3")]
    assert history.search("b", good="s1") == [("commit", "b")]


@pytest.mark.parametrize("kind", ["unbuildable", "unbootable"])
def test_a_branch_is_searched_though_its_merge_or_its_ends_are_broken(history, kind):
    assert history.search("s3", **{kind: "m1"}) == [("commit", "s3")]
    assert history.search("s3", **{kind: "root s4"}) == [("commit", "s3")]
    assert history.search("s4", **{kind: "s4"}) == [("untestable", "m1", "s4")]
    assert history.search("s2", **{kind: "root s1 s2 s3 s4"}) == [
        ("untestable", "m1", "s1", "s2", "s3", "s4")
    ]


def test_a_branch_with_no_common_past_is_named_whole(history):
    assert history.search("u2") == [("untestable", "m4", "u1", "u2")]


def ends(source, good, bad):
    return open_repository(KernelSpec("k", "text", source=source), good, bad).ends(good, bad)


@pytest.mark.parametrize(
    ("good", "bad", "cause", "hint"),
    [
        ("bad", "g", "is older than", "swapped"),
        ("g", "a~1", "the same commit", ""),
        ("s2", "b", "not an ancestor", "Try --good [0-9a-f]{12}"),
        ("u1", "b", "not an ancestor", "no commit in common"),
        ("g..b", "bad", "--good: .* is a range", ""),
        ("g", "b^!", "--bad: .* is a range", ""),
        ("g", "nowhere", "--bad: .* has no commit nowhere", ""),
        ("", "bad", "empty", ""),
        ("--all", "bad", "not a revision", ""),
        ("g^{tree}", "bad", "no commit", ""),
    ],
)
def test_unfit_revisions_are_refused(history, good, bad, cause, hint):
    with pytest.raises(BadInput, match=cause) as refusal:
        ends(Folder(history.folder), good, bad)
    assert re.search(hint, refusal.value.hint)


def test_a_folder_without_a_history_is_refused(history):
    (inner := history.folder / "linux").mkdir()
    with pytest.raises(BadInput, match="no git history"):
        ends(Folder(inner), "g", "bad")


def test_a_shallow_clone_serves_as_far_as_it_reaches(history, tmp_path):
    git(tmp_path, "clone", "-q", "--depth=3", "--no-single-branch", history.folder.as_uri(), ".")
    assert ends(Folder(tmp_path), "HEAD~2", "HEAD") == (history.ids["m3"], history.ids["bad"])
    git(tmp_path, "fetch", "-q", "--depth=1")
    with pytest.raises(BadInput, match="not an ancestor") as refusal:
        ends(Folder(tmp_path), "origin/g", "HEAD")
    assert "--unshallow" in refusal.value.hint


def test_a_remote_history_is_fetched_and_then_kept(tmp_path, own_cache, capsys):
    (folder := tmp_path / "remote").mkdir()
    ids, remote = History(folder).ids, Git(folder.as_uri(), "HEAD")
    assert ends(remote, "a~1", "HEAD") == (ids["g"], ids["bad"])
    settings = ("-c", "user.name=a", "-c", "user.email=a@b")
    proposed = git(folder, *settings, "commit-tree", "-m", "more", "-p", "bad", "bad^{tree}")
    git(folder, "update-ref", "refs/pull/1/head", proposed)
    assert ends(remote, ids["g"][:8], "refs/pull/1/head") == (ids["g"], proposed)
    with pytest.raises(BadInput, match="has no commit nowhere"):
        ends(remote, "g", "nowhere")
    folder.rename(tmp_path / "gone")
    assert ends(remote, "g", "bad") == (ids["g"], ids["bad"])
    assert "as it was last fetched" in capsys.readouterr().err
    with pytest.raises(Failure, match="git failed"):
        ends(remote, "g", "new")
