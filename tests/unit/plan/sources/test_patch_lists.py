import pytest

from kmatrix.host.errors import BadInput
from kmatrix.plan.sources.patch_lists import patch_list

DIFF = "--- a/x\n+++ b/x\n@@ -1 +1 @@\n-a\n+b\n"


@pytest.fixture
def listed(tmp_path):
    (folder := tmp_path / "the [matrix]").mkdir()

    def run(texts, files):
        for name, content in (files if isinstance(files, dict) else dict.fromkeys(files, DIFF)).items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode())
        return [
            f"{p.path.relative_to(folder)}{f' -p{p.strip}' * (p.strip != 1)}{' -R' * p.reverse}"
            for p in patch_list("patches", texts, folder)
        ]

    return run


@pytest.mark.parametrize("text", ["p", "p/", "p/*.patch", "p/[0-9]*.patch", "?/*.patch", "**/*.patch"])
def test_numbers_give_the_order(listed, text):
    names = ["p/10-c.patch", "p/9-b.patch", "p/0001-a.patch", "p/README", "p/._1.patch", "p/2.patch.orig"]
    assert listed([text], names) == ["p/0001-a.patch", "p/9-b.patch", "p/10-c.patch"]


@pytest.mark.parametrize("text", ["p", "p/*", "p/**"])
@pytest.mark.parametrize("version", ["", "v2-"])
def test_a_cover_letter_is_passed_over(listed, text, version):
    letter = "Subject: [PATCH 0/1] Faster\n\nInterdiff:\n  --- a/x\n  +++ b/x\n---\n x | 2 +-\n"
    files = {f"p/{version}0000-cover-letter.patch": letter, f"p/{version}0001-a.patch": DIFF}
    assert listed([text], files) == [f"p/{version}0001-a.patch"]


@pytest.mark.parametrize("text", ["p", "p/series", "p/*", "p/**"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_series_gives_the_order_and_options(listed, text, ending):
    lines = ["\ufeff# Entry code", "z.patch", "", " sub/a#1 -p0 # why", "#off.patch", "m.diff\t-R -p 2"]
    files = dict.fromkeys(["p/z.patch", "p/sub/a#1", "p/off.patch", "p/m.diff"], DIFF)
    found = listed([text], {**files, "p/series": ending.join(lines)})
    assert found == ["p/z.patch", "p/sub/a#1 -p0", "p/m.diff -p2 -R"]


def test_entries_keep_their_order_and_a_name_is_no_pattern(listed):
    names = ["[PATCH] z", "a.patch", "p/m.patch"]
    assert listed(["[PATCH] z", "p", "a.patch"], names) == ["[PATCH] z", "p/m.patch", "a.patch"]


@pytest.mark.parametrize(
    ("text", "files", "said"),
    [
        ("p/*.diff", {"p/a.patch": DIFF}, "nothing in .* matches"),
        ("p", {"p/README": ""}, "holds no patch"),
        ("p", {"p/0000-cover-letter.patch": "Words"}, "holds no patch"),
        ("p", {"p/series": "# a.patch\n", "p/a.patch": DIFF}, "holds no patch"),
        ("p", {"p/series": "\nb.patch\n"}, 'series:2: there is no file "b.patch"'),
        ("p", {"p/series": "a\0.\0p\0"}, "series:1: there is no file"),
        ("p", {"p/series": "a.patch --output=x", "p/a.patch": DIFF}, 'series:1: "--output=x" is not'),
        ("gone", {}, "does not exist"),
    ],
)
def test_what_names_no_patch_is_refused(listed, text, files, said):
    with pytest.raises(BadInput, match=said):
        listed([text], files)
