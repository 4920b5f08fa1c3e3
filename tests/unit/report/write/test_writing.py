"""A report that cannot be written whole leaves what was there."""

import contextlib
import resource
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from tests.unit.report.made_up import columns, run


@pytest.fixture
def samples(tmp_path):
    return columns(tmp_path / "samples.csv", base=[1.01, 1.02, 1.03], slow=[2.01, 2.02, 2.04])


@contextlib.contextmanager
def small_files():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("name", ["r.txt", "r.md", "r.json", "r.csv", "r.html", "plots"])
def test_a_failed_write_changes_nothing_and_names_the_file(samples, tmp_path, name):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    options = ("--plots" if name == "plots" else "-o", tmp_path / name)
    assert run(samples, *options).status == 0
    before = contents()
    with small_files():
        done = run(samples, *options)
    assert done.status == 1 and str(tmp_path / name) in done.err
    assert contents() == before


def test_a_link_stays_a_link_and_a_file_keeps_its_mode(samples, tmp_path):
    private, link = tmp_path / "private.txt", tmp_path / "link.txt"
    private.touch(0o600)
    link.symlink_to(private)
    assert run(samples, "-o", link).status == 0
    assert link.is_symlink() and private.read_text().startswith("Findings")
    assert stat.S_IMODE(private.stat().st_mode) == 0o600


def test_standard_output_by_its_name(samples, tmp_path):
    """Not by /dev/stdout, which a faulty kmatrix that runs as root would replace."""
    with (tmp_path / "log").open("w+") as log:
        command = [Path(sys.executable).with_name("kmatrix"), "report", samples, "-o", "/dev/fd/1"]
        subprocess.run(command, stdout=log, check=True)
        log.seek(0)
        assert log.read().startswith("Findings")


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_redirected_report_that_is_cut_short_fails(samples, tmp_path, monkeypatch, unbuffered):
    monkeypatch.setenv("PYTHONUNBUFFERED", unbuffered)
    command = [Path(sys.executable).with_name("kmatrix"), "report", samples, "--format", "markdown"]
    with (tmp_path / "log").open("w") as log, small_files():
        done = subprocess.run(command, stdout=log, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, done.stderr) == (1, "kmatrix: standard output: File too large\n")
