import os
import subprocess
import sys

import pytest

from kmatrix.cli.main import main
from kmatrix.host import cache, inventory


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
    kept.with_name("0123.partial").mkdir()
    main(["cache", "prune"])
    assert [found.path for found in inventory.entries()] == [kept]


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
