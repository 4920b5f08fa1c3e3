"""Odd numbers and odd streams, whatever the command."""

import os
import subprocess

import pytest

from kmatrix.cli.main import main
from tests.system.harness import KMATRIX

pytestmark = pytest.mark.usefixtures("own_cache")


@pytest.mark.parametrize("number", ["", "-1", "nan", "²", "9" * 20])
@pytest.mark.parametrize(
    ("command", "flag", "wanted"),
    [
        ("qemu", "--patience", "a whole number"),
        ("report", "--fail-above", "a percentage"),
        ("report", "--margin", "a percentage"),
    ],
)
def test_an_odd_number_is_told_what_it_should_be(capsys, command, flag, wanted, number):
    with pytest.raises(SystemExit, match="2"):
        main([command, "absent.img", f"{flag}={number}"])
    assert f"{flag}: {number!r} is not {wanted}" in capsys.readouterr().err


@pytest.mark.parametrize(("words", "status"), [("cache >&-", 0), ("status absent.img --json 2>&-", 2)])
def test_what_is_meant_for_a_closed_stream_reaches_no_other(words, status):
    done = subprocess.run(["sh", "-c", f'"$0" {words}', KMATRIX], capture_output=True)
    assert (done.returncode, done.stdout, done.stderr) == (status, b"", b"")


def test_a_pipe_that_nobody_reads_is_a_quiet_failure():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        done = subprocess.run([KMATRIX, "cache"], stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (1, b"")


def test_what_the_locale_cannot_show_is_spelt_out(tmp_path):
    environment = {"PYTHONIOENCODING": "latin-1", "LC_ALL": "C.UTF-8", "XDG_CACHE_HOME": tmp_path / "é漢"}
    assert b"/\xe9\\u6f22/" in subprocess.check_output([KMATRIX, "cache"], env=environment)
