"""Completion and colour, as a shell and a terminal see them."""

import os
import re
import shlex
import subprocess

import pytest

from tests.system.harness import KMATRIX
from tests.unit.report.made_up import sweep

COMPLETE = """
eval "$(kmatrix completion bash)"
COMP_LINE=$1 COMP_POINT=${#1}
$(complete -p kmatrix | sed 's/.*-F \\([^ ]*\\).*/\\1/') kmatrix
echo "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("typed", "offered"), [("kmatrix sm", "smoke"), ("kmatrix report --format h", "html")]
)
def test_bash_completes(typed, offered):
    environment = os.environ | {"PATH": f"{KMATRIX.parent}:{os.environ['PATH']}"}
    shown = subprocess.check_output(["bash", "-c", COMPLETE, "bash", typed], env=environment, text=True)
    assert shown.split() == [offered]


def test_only_a_terminal_without_no_color_gets_colour(tmp_path):
    report = [str(KMATRIX), "report", str(sweep(tmp_path / "journal.bin"))]
    in_a_terminal = ["script", "--quiet", "--return", "--command", shlex.join(report), os.devnull]

    def output(command, **more):
        environment = {"PATH": os.environ["PATH"], "TERM": "xterm", **more}
        return subprocess.check_output(command, env=environment, stdin=subprocess.DEVNULL, text=True)

    colour = re.compile(r"\x1b\[[\d;]*3\dm")
    assert colour.search(output(in_a_terminal))
    assert not colour.search(output(in_a_terminal, NO_COLOR="1"))
    assert "\x1b" not in output(report)
