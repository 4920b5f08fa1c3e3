"""A command that a report advises works on the input that it was given."""

import re
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from kmatrix.cli.main import main
from kmatrix.formats.journal import BLOCK
from kmatrix.image.disk import Disk
from tests.unit.report.made_up import report, sweep


def lacking(path, **more):
    """With too few rounds, and a boot that lost its results."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(sweep(path, rounds=2, **more).read_bytes().replace(b"getppid", b"getppi!", 1))
    return path


def advice(*arguments):
    found = report(*arguments)
    return found["findings"][-1], next(text for text in found["warnings"] if "are missing" in text)


@pytest.fixture
def image(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    records = lacking(path := Path("my run/sweep.img")).read_bytes()
    Path("boot").write_bytes(bytes(1 << 20))
    with path.open("w+b") as file:
        disk = Disk(file, Path("boot"))
        disk.add(b"a kernel")
        disk.finish((b"", b""), records[:BLOCK], 100 * BLOCK, None)
        file.seek(path.read_bytes().rindex(records[:BLOCK]))
        file.write(records)
    return path


@pytest.mark.parametrize("given", ["my run", "my run/sweep.img"])
def test_an_image_is_named_so_that_the_commands_can_be_pasted(image, given):
    for sentence in advice(given):
        assert main(shlex.split(re.search("kmatrix ([^`]+)", sentence)[1])) == 0
    assert report(image)["boots_left"] == 5 * 2 + 1


def test_but_not_in_public(image):
    rounds, missing = advice(image, "--public")
    assert rounds.endswith("kmatrix extend IMAGE --rounds 5") and "`kmatrix requeue IMAGE`" in missing


def test_collected_results_are_not_named_as_the_image(tmp_path):
    a, b = (lacking(tmp_path / host / "journal.bin", host=host, noise=0.03, seed=ord(host)) for host in "ab")
    assert all(" IMAGE" in sentence for sentence in advice(a))
    assert advice(a, b)[0].endswith(", for each image.")


def test_a_folder_of_the_user_that_is_called_hosts_is_no_fleet(tmp_path):
    lacking(tmp_path / "hosts/a/journal.bin")
    assert all(" IMAGE" in sentence for sentence in advice(tmp_path / "hosts/a"))


@pytest.mark.parametrize(
    ("folder", "installed", "swept"),
    [(".", True, "system"), ("hosts/a", False, "fleet"), ("hosts/a", True, "fleet")],
)
def test_a_sweep_without_an_image_is_told_to_sweep_again(tmp_path, folder, installed, swept):
    (tmp_path / ".fleet").mkdir()
    lacking(tmp_path / folder / "journal.bin", planned=lambda plan: replace(plan, installed=installed))
    for sentence in (*advice(tmp_path), *advice(tmp_path, "--public")):
        assert f"sweep the {swept} again into another folder" in sentence and "kmatrix" not in sentence
