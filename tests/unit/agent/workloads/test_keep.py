import os
import random

import pytest

from kmatrix.agent.workloads.keep import gather
from kmatrix.formats.encoding import codec
from kmatrix.formats.encoding.packed import unpacked
from kmatrix.formats.workloads import MOST_KEPT_FILES, NOT_KEPT, Workload


@pytest.fixture
def root(tmp_path):
    for name in ("work/a.log", "work/.b.log", "work/d/c.log", "work/d/e/.f", "work/[1].txt", "var/log/x"):
        (path := tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    (tmp_path / "outside.log").write_text("the host's")
    return tmp_path / "root"


def kept(root, *patterns, size=1000):
    files, notes = gather(Workload("w", 1, keep=patterns, keep_size=size), str(root), "/work")
    return {name: unpacked(text) for name, text in files.items()}, notes.get(NOT_KEPT, "")


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("*.log", "a.log"),
        ("./*.log", "a.log"),
        (".*.log", ".b.log"),
        ("*/*.log", "d/c.log"),
        ("**/*.log", "a.log d/c.log"),
        ("**/**/c.log", "d/c.log"),
        ("d", "d/c.log d/e/.f"),
        ("d/", "d/c.log d/e/.f"),
        ("d/**", "d/c.log d/e/.f"),
        (".", ".b.log [1].txt a.log d/c.log d/e/.f"),
        ("[1].txt", "[1].txt"),
        ("/var/log/*", "var/log/x"),
        ("/v*", "var/log/x"),
    ],
)
def test_patterns_match_as_in_a_shell(root, pattern, names):
    files, lost = kept(root, pattern)
    assert (sorted(files), lost) == (names.split(), "")
    assert all(content.decode().endswith(name) for name, content in files.items())


def test_a_pattern_that_matches_nothing_is_told(root):
    assert kept(root, "*.lgo", "a.log", "*.log") == ({"a.log": b"work/a.log"}, "nothing matches *.lgo")


def test_no_link_leads_out_and_a_pipe_is_not_opened(root):
    (root / "work/l.log").symlink_to(root.parent / "outside.log")
    (root / "work/up").symlink_to(root.parent)
    (root / "work/logs").symlink_to("/var/log")
    (root / "work/loop").symlink_to("loop")
    os.mkfifo(root / "work/p.log")
    files, lost = kept(root, "**/*.log", "up/*.log", "logs/*", "loop/*")
    assert sorted(files) == ["a.log", "d/c.log", "logs/x"]
    assert lost == "nothing matches up/*.log, loop/*; links, devices and the like: l.log, p.log"


def test_past_the_size_the_end_of_one_more_is_kept_and_the_rest_is_named(root):
    (root / "work/big.log").write_bytes(b"x" * 100 + b"the end")
    (root / "work/huge.log").write_bytes(bytes(200))
    files, lost = kept(root, "*.log", size=17)
    assert files == {"a.log": b"work/a.log", "big.log.tail": b"the end"}
    assert "all but the last 7 of 107 bytes of big.log" in lost
    assert lost.endswith(": huge.log")


def test_the_worst_case_fits_its_room_in_the_journal(root):
    rng = random.Random(1)
    for number in range(MOST_KEPT_FILES + 2):
        (root / f"work/{'é' * 63}{number}.bin").write_bytes(rng.randbytes(200))
    (root / f"work/{'é' * 100}.bin").touch()
    workload = Workload("w", 1, keep=("*.bin",), keep_size=200 * MOST_KEPT_FILES)
    files, notes = gather(workload, str(root), "/work")
    assert len(files) == MOST_KEPT_FILES
    assert len(codec.encode(files)) <= workload.kept_size
    assert "too long a name" in notes[NOT_KEPT] and "past 500 files" in notes[NOT_KEPT]
