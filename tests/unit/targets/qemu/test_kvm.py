import os
import subprocess

import pytest

from kmatrix.targets.qemu import kvm

BOOTS, HANGS, FAILS = "echo Unable to mount root", "exec sleep 60", "exit 1"


@pytest.fixture
def trial(tmp_path, monkeypatch, own_cache):
    """Asks with a stand-in for QEMU that does as it is told."""
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    access = os.access
    monkeypatch.setattr(
        os, "access", lambda path, *rest, **more: path == "/dev/kvm" or access(path, *rest, **more)
    )

    def ask(script):
        qemu = tmp_path / "qemu-system-x86_64"
        qemu.write_text(f"#!/bin/sh\n{script}\n")
        qemu.chmod(0o755)
        with monkeypatch.context() as patch:
            if script == HANGS:
                patch.setattr(kvm, "_DEADLINE", 0.05)
            return kvm.kvm_works(b"kernel")

    return ask


@pytest.mark.parametrize("first", [HANGS, FAILS])
def test_only_a_yes_is_kept(trial, first):
    assert [trial(first), trial(BOOTS), trial(FAILS)] == [False, True, True]


def test_trials_soon_after_a_timeout_are_brief(trial, monkeypatch):
    deadlines = []

    def hang(kernel, folder, deadline):
        deadlines.append(deadline)
        raise subprocess.TimeoutExpired("qemu", deadline)

    monkeypatch.setattr(kvm, "_boots", hang)
    trial(BOOTS), trial(BOOTS)
    monkeypatch.setattr(kvm, "_BRIEF_FOR", -1)
    trial(BOOTS)
    assert deadlines == [8, 3, 8]


def test_a_trial_needs_no_cache(trial, tmp_path):
    (tmp_path / "cache").touch()
    assert trial(BOOTS)
