import os
from signal import SIGHUP, SIGTERM, getsignal, signal

import pytest

from kmatrix.cli.main import main
from kmatrix.host import cache
from kmatrix.results import durations


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    """A journal is flushed after each record, and a fake machine writes thousands."""
    monkeypatch.setattr(os, "fdatasync", lambda descriptor: None)


@pytest.fixture(autouse=True)
def signals_as_they_were():
    """`main` sets handlers, which later tests and their forked children would inherit."""
    handlers = {ending: getsignal(ending) for ending in (SIGTERM, SIGHUP)}
    yield
    for ending, handler in handlers.items():
        signal(ending, handler)


@pytest.fixture(autouse=True)
def own_durations(tmp_path_factory, monkeypatch, request):
    """`kmatrix plan` would take a fake machine's for those of this one."""
    folder = tmp_path_factory.getbasetemp() / "durations" / cache.key(request.node.nodeid)
    monkeypatch.setattr(durations, "_folder", lambda: folder)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def kmatrix(capsys):
    """Runs a command in this process. Gives its results, or its messages if `status` is not 0."""

    def run(*arguments, status=0):
        ended = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert ended == status, printed.err
        return printed.err if status else printed.out

    return run
