"""Revisions of a local repository."""

import pytest

from kmatrix.host.errors import BadInput, Failure
from kmatrix.kernels.sources.git import find_commit
from kmatrix.plan.kernel_spec import KernelTable, kernel_spec
from tests.unit.kernels.sources.test_sources import snapshot

AUTHOR = ("-c", "user.name=a", "-c", "user.email=a@localhost")


def commit_of(shop, text):
    return find_commit(kernel_spec("k", KernelTable(source=f"git:{text}"), shop.folder).source)


@pytest.fixture
def commits(shop):
    return [shop.edit() or shop.commit() for _ in range(4)]


def test_any_revision_is_found(shop, commits):
    shop.git(*AUTHOR, "tag", "-am", "first", "v1", commits[0])
    shop.git("update-ref", "refs/remotes/origin/main", commits[1])
    shop.git("worktree", "add", "-q", "--detach", "../other", commits[2])
    loose = shop.git(*AUTHOR, "commit-tree", "-m", "wait.. what", "-p", "HEAD", "HEAD~2^{tree}")
    shop.edit()
    shop.git(*AUTHOR, "stash", "-q")
    expected = {
        "linux": commits[3],
        "linux#@": commits[3],
        "linux#HEAD~3": commits[0],
        "linux#HEAD^": commits[2],
        "linux#main@{2}": commits[1],
        "linux#v1": commits[0],
        "linux#origin/main": commits[1],
        f"linux#{commits[1][:7]}": commits[1],
        f"linux#{loose[:9]}": loose,
        f"linux#{loose}^{{/wait.. what}}": loose,
        "linux#:/WIP on main": shop.git("rev-parse", "stash"),
        "linux#stash@{0}": shop.git("rev-parse", "stash"),
        "linux/.git#main": commits[3],
        "linux/kernel#main": commits[3],
        "other": commits[2],
        "other#HEAD~1": commits[1],
    }
    assert {text: commit_of(shop, text).id for text in expected} == expected
    assert {commit_of(shop, text).repository for text in expected} == {shop.tree}


def test_a_commit_is_compiled_and_its_repository_left_alone(shop, commits):
    shop.edit()
    shop.git(*AUTHOR, "stash", "-q")
    shop.git("replace", commits[0], commits[1])
    before = snapshot(shop.tree)
    assert shop.kernel(source="git:linux#stash").origin["commit"] == shop.git("rev-parse", "stash")
    ((_, file),) = commit_of(shop, f"linux#{commits[0]}").read(["kernel/fork.c"])
    assert file.data.count(b"edit_") == 1
    assert snapshot(shop.tree) == before


def test_a_shallow_clone_has_its_own_commits_and_says_how_to_get_more(shop, commits):
    shop.git("clone", "-q", "--depth=2", f"file://{shop.tree}", "../ci")
    shop.git("-C", "../ci", "checkout", "-q", "--detach")
    shop.git("-C", "../ci", "branch", "-qD", "main")
    assert shop.kernel(source="git:ci#HEAD^").origin["commit"] == commits[2]
    for ref, hint in {"HEAD~2": "shallow clone", commits[0]: "shallow clone", "main": "origin/main"}.items():
        with pytest.raises(BadInput, match="has no commit") as caught:
            commit_of(shop, f"ci#{ref}")
        assert hint in caught.value.hint


@pytest.mark.parametrize(
    "ref", ["HEAD~4", "HEAD^2", "HEAD:Makefile", "HEAD^{tree}", "Makefile", "HEAD HEAD^"]
)
def test_what_is_no_commit_is_refused(shop, commits, ref):
    with pytest.raises(BadInput, match="has no commit"):
        commit_of(shop, f"linux#{ref}")


def test_a_damaged_repository_is_named(shop, commits):
    blob = shop.git("rev-parse", "HEAD:kernel/fork.c")
    (shop.tree / ".git/objects" / blob[:2] / blob[2:]).unlink()
    with pytest.raises(Failure, match=r"lacks kernel/fork\.c"):
        shop.kernel(source="git:linux")
