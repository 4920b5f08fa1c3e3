"""The real ccache and distcc, on the miniature tree."""

import os
import shutil
import subprocess

import pytest

from kmatrix.host import cache
from kmatrix.host.errors import Failure
from kmatrix.kernels.build import kbuild
from kmatrix.plan.kernel_spec import Toolchain
from tests import distcc
from tests.unit.kernels.build.test_builds import script


@pytest.fixture(autouse=True)
def own_state(tmp_path, monkeypatch):
    for name in ("CCACHE_DIR", "DISTCC_DIR"):
        (tmp_path / name).mkdir()
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("DISTCC_FALLBACK", "0")
    monkeypatch.setenv("DISTCC_HOSTS", f"127.0.0.1:{distcc.free_port()}")


@pytest.fixture
def server_log(tmp_path, monkeypatch):
    with distcc.server(tmp_path / "server.log") as host:
        monkeypatch.setenv("DISTCC_HOSTS", host)
        yield tmp_path / "server.log"


def anew(shop, wrapper="", more=""):
    shutil.rmtree(cache.root(), ignore_errors=True)
    return shop.kernel(f'toolchain.wrapper = "{wrapper}"\n{more}').image.read_bytes()


def hits():
    counts = dict(
        map(str.split, subprocess.check_output(["ccache", "--print-stats"], text=True).splitlines())
    )
    return int(counts["direct_cache_hit"]) + int(counts["preprocessed_cache_hit"])


def test_ccache_gives_the_plain_kernel_and_hits_from_another_folder(shop, monkeypatch):
    assert anew(shop) == (plain := anew(shop, "ccache"))
    assert hits() == 0
    monkeypatch.setenv("XDG_CACHE_HOME", str(shop.folder / "far/away"))
    assert anew(shop, "ccache") == plain
    assert hits() == 2


def test_ccache_tells_two_compilers_behind_distcc_apart(shop, monkeypatch):
    monkeypatch.setenv("DISTCC_HOSTS", "localhost")
    compiler = script(shop.folder / "cc", 'exec gcc "$@"')
    anew(shop, "ccache distcc", 'toolchain.compiler = "./cc"')
    script(compiler, '[ "$1" != --version ] || exec echo gcc 99; exec gcc -O1 "$@"')
    kbuild.identity.cache_clear()
    anew(shop, "ccache distcc", 'toolchain.compiler = "./cc"')
    assert hits() == 0


@pytest.mark.parametrize("setting", ["CCACHE_DEPEND", "CCACHE_HARDLINK"])
def test_no_setting_of_ccache_brings_back_an_old_incbin(shop, monkeypatch, setting):
    monkeypatch.setenv(setting, "1")
    (shop.tree / "kernel/data.c").write_text('asm(".incbin \\".config\\"");\n')
    flags = 'toolchain.make.KCFLAGS = "-MMD"\n'
    anew(shop, "ccache", flags)
    flags += 'kconfig = ["CONFIG_SOUND=y"]'
    assert anew(shop, "ccache", flags) == anew(shop, "", flags)


@pytest.mark.parametrize("wrapper", ["distcc", "ccache distcc"])
def test_the_server_compiles_all_but_a_file_with_incbin(shop, server_log, wrapper):
    (shop.tree / "kernel/data.c").write_text('asm(".incbin \\".config\\"");\n')
    plain = 'toolchain.make.KCFLAGS = "-g0"'
    assert anew(shop, wrapper, plain) == anew(shop, "", plain)
    assert sorted(map(os.path.basename, distcc.served(server_log))) == ["fork.c", "main.c"]


def test_a_server_that_is_down_is_not_passed_over_in_silence(shop, monkeypatch, capsys):
    with pytest.raises(Failure, match="failed to distribute") as caught:
        anew(shop, "distcc")
    assert "DISTCC_HOSTS" in caught.value.hint
    monkeypatch.delenv("DISTCC_FALLBACK")
    anew(shop, "distcc")
    assert "warning: distcc reached no server for 2 of the files" in capsys.readouterr().err


def test_a_farm_with_another_compiler_is_refused(shop):
    (shop.folder / "other.h").write_text('asm(".ident \\"GCC: (Elsewhere) 4.9\\"");\n')
    farm = script(shop.folder / "farm", f'exec "$@" -include {shop.folder}/other.h')
    with pytest.raises(Failure, match=r"compiled by GCC: \(Elsewhere\) 4\.9, but the compiler here is GCC"):
        anew(shop, farm)
    assert not list(cache.root().rglob("*.o")) and not list(cache.root().glob("kernels/*/bzImage"))


def test_a_farm_is_given_as_many_jobs_as_it_takes(monkeypatch):
    monkeypatch.delenv("KMATRIX_JOBS", raising=False)
    monkeypatch.setenv("DISTCC_HOSTS", "127.0.0.1:1/200 127.0.0.1:2/300")
    assert kbuild.jobs(Toolchain(wrapper="ccache distcc")) == 500
    assert kbuild.jobs(Toolchain(wrapper="ccache")) == len(os.sched_getaffinity(0))
    monkeypatch.setenv("KMATRIX_JOBS", "3")
    assert kbuild.jobs(Toolchain(wrapper="distcc")) == 3
