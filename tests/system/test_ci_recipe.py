"""The matrix and the script of docs/ci.md, taken from the page and run in a kernel's repository."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from kmatrix.host.files import resource
from tests.system import made_up_history
from tests.system.harness import KMATRIX, report
from tests.unit.kernels.workshop import Workshop

BLOCKS = {
    token.info: token.content
    for token in MarkdownIt().parse(resource("docs/ci.md").read_text("utf-8"))
    if token.type == "fence"
}


def check(checkout, command, programs=KMATRIX.parent):
    """Runs a step of the job. Gives its exit status, its log and the Markdown."""
    (checkout / "ci").mkdir(exist_ok=True)
    (checkout / "ci/matrix.toml").write_text(BLOCKS["toml"])
    (checkout / "ci/check.sh").write_text(BLOCKS["sh"])
    path = os.pathsep.join(map(str, (programs, KMATRIX.parent, os.environ["PATH"])))
    done = subprocess.run(
        command, shell=True, cwd=checkout, env=os.environ | {"PATH": path}, stderr=subprocess.PIPE, text=True
    )
    return done.returncode, done.stderr, (checkout / "report.md").read_text()


def test_it_passes_one_commit_and_fails_the_next_with_a_miniature_kernel(tmp_path):
    """All is real but the tree, which cannot boot, and so QEMU."""
    shop, programs = Workshop(tmp_path), tmp_path / "bin"
    programs.mkdir()
    stand_in = f"cd {shlex.quote(str(Path(__file__).parents[2]))}; exec {shlex.quote(sys.executable)}"
    (programs / "qemu-system-x86_64").write_text(f'#!/bin/sh\n{stand_in} -m tests.system.fake_qemu "$@"\n')
    (programs / "qemu-system-x86_64").chmod(0o755)
    (step,) = re.findall(r"run: (sh ci/check\.sh .*)", BLOCKS["yaml"])

    def commit(text):
        # No earlier run has this one in the cache.
        (shop.tree / "kernel/fork.c").write_text(f'const char *note = "{text} {uuid.uuid4()}";\n')
        shop.commit()

    def job():
        """Only the cache is left of the last one."""
        shutil.rmtree(tmp_path / "job", ignore_errors=True)
        shop.git("clone", "--quiet", "--depth=2", shop.tree.as_uri(), str(tmp_path / "job"))
        return check(tmp_path / "job", step, programs)

    commit("first")
    commit("harmless")
    status, log, markdown = job()
    assert status == 0 and log.splitlines()[-1].startswith("pass: "), log
    assert markdown.startswith("## Findings") and "pass: " in markdown

    commit("slows getppid")
    status, log, markdown = job()
    assert status == 1 and log.splitlines()[-1].startswith("fail: "), log
    assert re.search(r"getppid \(instructions\) \| 350.2 \| 410.2 .*slower", markdown)
    # The base comes from the cache, and of the new commit one file is compiled.
    assert re.findall(r"(\d+) files? compiled", log) == ["1"]

    (shop.tree / "kernel/fork.c").write_text("no C\n")
    shop.commit()
    status, log, _ = job()
    assert status == 1 and log.splitlines()[-1].startswith("cannot tell: "), log


@pytest.mark.optin
def test_it_finds_sixty_instructions_in_linux(tmp_path):
    (tmp_path / ".git").write_text(f"gitdir: {made_up_history.repository()}/.git\n")
    (number,) = made_up_history.CULPRITS["one"]
    culprit = made_up_history.commit("one", number)
    status, log, markdown = check(tmp_path, f"sh ci/check.sh {culprit}^ {culprit}")
    assert status == 1 and log.splitlines()[-1].startswith("fail: slower by more than 5% in 1 of 5"), log
    assert "never a mitigation's" in markdown
    found = {entry["metric"]: entry for entry in report(tmp_path / "out/sweep.img")["comparisons"]}
    slowed = found.pop("getppid")
    assert 55 < slowed["value"] - slowed["baseline_value"] < 70 and slowed["boots"] == 3
    assert slowed["interval"][1] - slowed["interval"][0] < 0.01
    assert {entry["verdict"] for entry in found.values()} <= {"same", "unclear"}
