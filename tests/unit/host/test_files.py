import os
import resource
import subprocess
import sys

import pytest

from kmatrix.host import files


def kmatrix_short_of_room(*arguments, **options):
    return subprocess.run(
        [sys.executable, "-Bc", "import sys, kmatrix.cli.main as m; sys.exit(m.main())", *arguments],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)),
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def test_a_failed_write_leaves_every_file_as_it_was_and_names_the_one(tmp_path):
    first, second = tmp_path / "first", tmp_path / "no-folder/second"
    first.write_text("earlier")
    with pytest.raises(FileNotFoundError) as caught:
        files.replace_together({first: [b"later"], second: [b"later"]})
    assert caught.value.filename == str(second)
    assert first.read_text() == "earlier" and list(tmp_path.iterdir()) == [first]


def test_a_full_device_is_named(tmp_path):
    (tmp_path / "full").symlink_to("/dev/full")
    with pytest.raises(OSError, match=f"No space left on device: '{tmp_path}/full'"):
        files.replace(tmp_path / "full", [b"text"])


def test_a_failed_read_is_not_blamed_on_the_file_written(tmp_path):
    with pytest.raises(FileNotFoundError, match="source"):
        files.replace(tmp_path / "target", (path.read_bytes() for path in [tmp_path / "source"]))
    assert not list(tmp_path.iterdir())


def test_replacing_keeps_links_modes_and_neighbours(tmp_path):
    real, link, neighbour = tmp_path / ("x" * 250), tmp_path / "link", tmp_path / ".link.partial"
    real.touch(mode=0o600)
    link.symlink_to(real)
    neighbour.write_text("mine")
    files.replace(link, [b"new ", b"text"])
    assert link.is_symlink() and real.read_text() == "new text" and real.stat().st_mode & 0o777 == 0o600
    assert neighbour.read_text() == "mine" and len(os.listdir(tmp_path)) == 3


def test_init_leaves_no_stump(tmp_path):
    result = kmatrix_short_of_room("init", tmp_path / "matrix.toml")
    assert (result.returncode, result.stderr) == (1, f"kmatrix: {tmp_path}/matrix.toml: File too large\n")
    assert not list(tmp_path.iterdir())


def test_results_that_cannot_be_printed_are_a_failure(tmp_path):
    with open("/dev/full", "w") as full:
        result = kmatrix_short_of_room("cache", stdout=full, env={"XDG_CACHE_HOME": str(tmp_path)})
    assert (result.returncode, result.stderr) == (1, "kmatrix: standard output: No space left on device\n")
