import os
import pwd
import shutil
import subprocess
import sys

import pytest

from kmatrix.cli.main import main
from kmatrix.host import cache, inventory, relocation
from kmatrix.targets import doctor


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))


def entry(kind, name, days=0):
    path = cache.cached(kind, {"name": name}, lambda folder: (folder / "data").write_bytes(b"x" * 2_000_000))
    os.utime(path, (path.stat().st_mtime - days * 24 * 3600,) * 2)
    return path


def test_a_failed_maker_leaves_nothing():
    def fail(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cache.cached("things", {}, fail)
    assert inventory.entries() == []


def test_the_list_has_sizes_and_names(capsys):
    path = entry("trees", "linux-6.12")
    assert main(["cache"]) == 0
    line, total = capsys.readouterr().out.splitlines()
    assert line.split()[:3] == [f"trees/{path.name}", "2.0", "MB"] and line.endswith("linux-6.12")
    assert total.startswith("2.0 MB in ")


@pytest.mark.parametrize(
    ("arguments", "left"),
    [
        ([], {"new tree", "new kernel"}),
        (["--older-than", "5"], {"new kernel"}),
        (["--older-than", "0"], set()),
        (["trees"], {"new kernel"}),
        (["trees/", "--older-than", "20"], {"new tree", "new kernel"}),
        ([f"kernels/{cache.key({'name': 'new kernel'})}"], {"old tree", "new tree"}),
    ],
)
def test_pruning(arguments, left):
    (entry("trees", "old tree", days=40) / "sealed").mkdir(mode=0)
    os.utime(inventory.entries()[0].path, (0, 0))
    entry("trees", "new tree", days=10)
    entry("kernels", "new kernel")
    assert main(["cache", "prune", *arguments]) == 0
    assert {found.name for found in inventory.entries()} == left


def test_pruning_takes_what_a_killed_run_left():
    kept = entry("trees", "tree")
    (left := kept.with_name("0123456789abcdef.partial")).mkdir()
    left.with_suffix(".lock").touch()
    assert main(["cache", "prune"]) == 0
    assert kept.exists() and not left.exists()


def test_pruning_reaches_nothing_but_entries(tmp_path, capsys):
    entry("trees", "tree")
    assert main(["cache", "prune", "tree"]) == 2
    assert "Did you mean trees?" in capsys.readouterr().err
    assert main(["cache", "prune", "../.."]) == 2
    assert len(inventory.entries()) == 1


def test_pruning_is_refused_while_another_run_uses_the_cache(capsys):
    program = "from kmatrix.host import cache; print(cache.cached('a', {}, id), flush=True); input()"
    with subprocess.Popen(
        [sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        other.stdout.readline()
        assert main(["cache", "prune", "a"]) == 1
        other.communicate(b"\n")
    assert "another kmatrix" in capsys.readouterr().err
    assert main(["cache", "prune", "a"]) == 0


@pytest.mark.parametrize("arguments", [[], ["--older-than", "0"], ["trees"]])
def test_pruning_leaves_what_kmatrix_did_not_make(tmp_path, arguments):
    ours = entry("trees", "tree", days=40)
    folders = [
        "results/march",
        "trees/oak",
        "trees/oak.partial",
        "runs/0123456789abcdef",
        "apt/mine",
        "pip/mine",
    ]
    own = [cache.root() / folder / cache.MANIFEST for folder in folders]
    for number, path in enumerate(own):
        path.parent.mkdir(parents=True)
        path.write_text(['{"name": "mine"}', "[]", "no JSON"][number % 3])
        os.utime(path.parent, (0, 0))
    (cache.root() / "trees/oak.lock").touch()
    (cache.root() / "trees/fedcba9876543210.partial").symlink_to(own[0].parent)
    assert main(["cache", "prune", *arguments]) == 0
    assert not ours.exists() and all(path.exists() for path in own)
    assert main(["cache", "prune", "results"]) == 2


def test_an_entry_is_known_by_its_lock_or_by_its_manifest():
    entry("trees", "copied").with_suffix(".lock").unlink()
    (entry("trees", "damaged") / cache.MANIFEST).write_bytes(b"\0\0")
    assert len(inventory.entries()) == 2


def test_a_relocated_cache_displaces_nothing_of_the_users(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a b"))
    monkeypatch.setattr(relocation, "_PARENT", str(tmp_path))
    own = [cache.root() / "objects/mine", tmp_path / "work/trees/mine"]
    for path in own:
        path.mkdir(parents=True)
    (cache.root() / "trees").symlink_to(own[1].parent)
    made = entry("trees", "tree")
    assert " " not in str(made) and [found.path for found in inventory.entries()] == [made]
    assert main(["cache", "prune", "--older-than", "0"]) == 0
    assert not made.exists() and all(path.exists() for path in own)


@pytest.mark.parametrize("home", ["a file", "none"])
def test_without_a_home_the_error_says_what_to_set(tmp_path, monkeypatch, capsys, home):
    monkeypatch.delenv("XDG_CACHE_HOME")
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOME", str(tmp_path / "file"))
    if home == "none":
        monkeypatch.delenv("HOME")
        monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert main(["cache", "prune"]) == 1
    assert "XDG_CACHE_HOME" in capsys.readouterr().err
    assert any(found.level == "no" and "XDG_CACHE_HOME" in found.remedy for found in doctor.building())


def test_doctor_notes_that_try_lacks_bubblewrap(monkeypatch):
    which = shutil.which
    monkeypatch.setattr(
        shutil, "which", lambda name, **more: None if name == "bwrap" else which(name, **more)
    )
    (finding,) = (found for found in doctor.building() if "bwrap" in found.text)
    assert finding.level == "note" and "bubblewrap" in finding.remedy
