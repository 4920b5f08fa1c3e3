import difflib
import itertools
import lzma

import pytest

from kmatrix.host.errors import BadInput
from kmatrix.kernels.sources.patches import apply
from kmatrix.kernels.sources.trees import source_trees
from kmatrix.plan.load import load_matrix
from kmatrix.plan.sources.patch_lists import Patch
from tests.unit.kernels.sources.test_sources import PATCH

BODY = ["a();", "b();", "c();", "d();", "e();", "f();"]
ADDED = [*BODY[:3], "check();", *BODY[3:]]
CHANGED = [*BODY[:3], "other();", *BODY[4:]]
REMOVED = [*BODY[:3], *BODY[4:]]


def source(first, second, above=0):
    """Two functions, whose bodies may be alike."""
    lines = [
        *["// licence"] * above,
        "one() {",
        "x();",
        *first,
        "y();",
        "}",
        "two() {",
        "z();",
        *second,
        "w();",
        "}",
    ]
    return [f"{line}\n" for line in lines]


def diff(old, new, context=2, style=difflib.unified_diff):
    return "".join(style(old, new, "a/file.c", "b/file.c", n=context))


@pytest.fixture
def patched(tmp_path):
    def run(lines, text):
        (tmp_path / "tree").mkdir(exist_ok=True)
        (tmp_path / "tree/file.c").write_text("".join(lines))
        (tmp_path / "a.patch").write_text(text)
        fuzzy = apply(Patch(tmp_path / "a.patch"), tmp_path / "tree")
        return (tmp_path / "tree/file.c").read_text().splitlines(keepends=True), fuzzy

    return run


@pytest.mark.parametrize("above", [0, 3, 40])
@pytest.mark.parametrize("result", [ADDED, CHANGED, REMOVED])
def test_a_patch_that_is_in_does_not_go_to_a_look_alike(patched, result, above):
    text = diff(source(BODY, BODY), source(result, BODY))
    assert patched(source(BODY, BODY, above), text) == (source(result, BODY, above), [])
    with pytest.raises(BadInput, match=r"a\.patch is already in the tree"):
        patched(source(result, BODY, above), text)


@pytest.mark.parametrize("options", [{"context": 0}, {"style": difflib.context_diff}, {"context": 3}])
def test_that_holds_for_other_kinds_of_diff(patched, options):
    once = source(ADDED, BODY)
    text = diff(source(BODY, BODY), once, **options)
    assert patched(source(BODY, BODY), text)[0] == once
    with pytest.raises(BadInput, match="already in the tree"):
        patched(once, text)


def test_one_hunk_that_is_in_is_enough(patched):
    text = diff([*source(BODY, BODY), "old\n"], [*source(ADDED, BODY), "new\n"])
    with pytest.raises(BadInput, match=r"hunk 1 of file\.c"):
        patched([*source(ADDED, BODY), "old\n"], text)


@pytest.mark.parametrize("result", [ADDED, CHANGED, REMOVED])
def test_a_patch_may_make_one_function_like_another(patched, result):
    old, new = source(result, BODY), source(result, result)
    assert patched(old, diff(old, new)) == (new, [])


@pytest.mark.parametrize("heading", ["", f"From {'0' * 40} Mon Sep 17 00:00:00 2001\nSubject: a step\n\n"])
def test_a_series_in_one_file_may_undo_its_own_step(patched, heading):
    steps = [source(BODY, []), source(REMOVED, []), source(BODY, []), source(BODY, ["more();"])]
    text = "".join(heading + diff(old, new) for old, new in itertools.pairwise(steps))
    assert patched(steps[0], text) == (steps[-1], [])


@pytest.mark.parametrize(
    "text",
    [
        "",
        "--- a/file.c\n+++ b/file.c\n@@ -1,2 +1,2 @@\n-one() {\n+one() {\n x();\n",
        "diff --git a/file.c b/file.c\nold mode 100755\nnew mode 100644\n",
    ],
    ids=["empty", "same line", "same mode"],
)
def test_a_patch_that_does_nothing_is_refused(patched, text):
    with pytest.raises(BadInput, match=r"changes nothing|already in the tree"):
        patched(source(BODY, BODY), text)


def test_fuzz_is_said_on_every_run_and_recorded(shop, capsys):
    (shop.tree / "kernel/file.h").write_text("".join(source(["drifted();", *BODY[1:]], [])))
    text = diff(source(BODY, []), source(ADDED, []), context=3).replace("file.c", "kernel/file.h")
    (shop.folder / "a.patch").write_text(text)
    for _ in range(2):
        kernel = shop.kernel('patches = ["a.patch"]')
        assert (
            "warning: kernels.k: applied a.patch: hunk 1 of kernel/file.h with fuzz 1"
            in capsys.readouterr().err
        )
    assert kernel.origin["fuzz"] == "a.patch: hunk 1 of kernel/file.h with fuzz 1"


@pytest.mark.parametrize(
    ("given", "options"),
    [
        ("out", "-4 -v2 --cover-letter -o ../out"),
        ("out/*.patch", "-4 --cover-letter --interdiff=HEAD~2 -o ../out"),
        ("out", "-4 --cover-letter --interdiff=HEAD~2 --numbered-files -o ../out"),
        ("out", "-4 --cover-letter --interdiff=HEAD~2 --output=../out"),
        ("out", "-1 --interdiff=HEAD~3 -o ../out"),
    ],
)
def test_what_format_patch_wrote_gives_the_branch(shop, given, options):
    shop.commit()
    shop.git("mv", "kernel/fork.c", "kernel/clone.c")
    shop.commit()
    for name in ("kernel/clone.c", "kernel/new.c", "kernel/clone.c"):
        shop.edit(name)
        shop.commit()
    shop.git("-c", "user.name=a", "-c", "user.email=a@localhost", "format-patch", *options.split())
    patched = files_of(shop, f'patches = ["{given}"]', f"git:linux#HEAD~{options[1]}")
    assert patched == files_of(shop, "", "git:linux")


def test_a_compressed_patch_is_applied(shop):
    (shop.folder / "p").mkdir()
    (shop.folder / "p/patch-6.12.1.xz").write_bytes(lzma.compress(PATCH.format(7).encode()))
    assert b"fork_n = 7;" in files_of(shop, 'patches = ["p"]', "linux")["kernel/fork.c"].data


def test_a_quilt_series_is_applied_with_each_patchs_options(shop):
    texts = {
        "z": "--- kernel/fork.c.orig\t2024-01-01\n+++ kernel/fork.c\t2024-01-01\n@@ -2 +2 @@\n-{}1;\n+{}2;\n",
        "y": "--- x/a/kernel/fork.c\n+++ x/b/kernel/fork.c\n@@ -2 +2 @@\n-{}2;\n+{}3;\n",
        "x": "--- a/kernel/fork.c\n+++ b/kernel/fork.c\n@@ -2 +2 @@\n-{}4;\n+{}3;\n",
        "series": "z -p0\ny -p2\nx -R\n",
    }
    (shop.folder / "patches").mkdir()
    for name, text in texts.items():
        (shop.folder / "patches" / name).write_text(text.replace("{}", "int fork_n = "))
    assert b"fork_n = 4;" in files_of(shop, 'patches = ["patches"]', "linux")["kernel/fork.c"].data


def files_of(shop, table, source):
    (cell,) = load_matrix(shop.matrix(table, source=source)).cells
    with source_trees([cell.kernel]) as trees:
        contents = trees[cell.kernel].contents
        return dict(contents.read(contents.states()))
