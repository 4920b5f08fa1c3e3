"""The real ccache and distcc, on the miniature tree."""

import os
import re
import shutil
import subprocess

import pytest

from kmatrix.host import cache
from kmatrix.host.errors import Failure
from kmatrix.kernels.build import kbuild
from kmatrix.kernels.build.failures import DoesNotBuild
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


def test_a_relative_ccache_dir_starts_from_the_working_directory(shop, monkeypatch):
    monkeypatch.chdir(shop.folder)
    monkeypatch.setenv("CCACHE_DIR", ".ccache")
    assert anew(shop, "ccache") == anew(shop, "ccache")
    assert hits() == 2


def test_no_line_of_ccache_conf_brings_back_an_old_header_or_flag(shop):
    conf = "ignore_options = -O*\nignore_headers_in_manifest = ../../../copies\nsloppiness = system_headers\n"
    (shop.folder / "CCACHE_DIR/ccache.conf").write_text(conf)
    (shop.tree / "kernel/fork.c").write_text('#include "n.h"\nint n(void) { return N; }\n')
    for number, flag in ((1, "-O0"), (2, "-O0"), (2, "-O2")):
        (shop.tree / "kernel/n.h").write_text(f"#define N {number}\n")
        flags = f'toolchain.make.KCFLAGS = "{flag}"'
        assert anew(shop, "ccache", flags) == anew(shop, "", flags)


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


@pytest.mark.parametrize("wrapper", ["distcc", "ccache distcc", "ccache"])
def test_the_server_compiles_all_but_a_file_with_incbin(shop, server_log, wrapper):
    if wrapper == "ccache":
        (shop.folder / "CCACHE_DIR/ccache.conf").write_text("prefix_command = distcc\n")
    # As Linux names its compiler.
    with (shop.tree / "Makefile").open("a") as makefile:
        makefile.write("override KCFLAGS += -DBY='\"$(shell $(CC) --version | head -n 1)\"'\n")
    (shop.tree / "kernel/fork.c").write_text("char compiler[] = BY;\n")
    (shop.tree / "kernel/data.c").write_text('asm(".incbin \\".config\\"");\n')
    plain = 'toolchain.make.KCFLAGS = "-g0"'
    assert anew(shop, wrapper, plain) == anew(shop, "", plain)
    assert sorted(map(os.path.basename, distcc.served(server_log))) == ["fork.c", "main.c"]


@pytest.mark.skipif(not shutil.which("clang"), reason="it needs clang")
def test_the_server_compiles_with_clang_and_the_flags_of_linux(shop, server_log):
    flags = "-g0 --target=x86_64-linux-gnu -Werror=unused-command-line-argument"
    plain = f'toolchain.compiler = "clang"\ntoolchain.make.KCFLAGS = "{flags}"'
    assert anew(shop, "distcc", plain) == anew(shop, "", plain)
    assert len(distcc.served(server_log)) == 2


def test_a_server_that_is_down_is_not_passed_over_in_silence(shop, monkeypatch, capsys):
    monkeypatch.setenv("DISTCC_LOG", str(shop.folder / "elsewhere.log"))
    with pytest.raises(Failure, match="failed to distribute") as caught:
        anew(shop, "distcc")
    assert "DISTCC_HOSTS" in caught.value.hint
    monkeypatch.delenv("DISTCC_FALLBACK")
    anew(shop, "distcc")
    assert "warning: distcc compiled 2 of the files here: " in capsys.readouterr().err


def test_it_is_named_though_another_host_does_its_work(shop, monkeypatch, capsys):
    down = os.environ["DISTCC_HOSTS"]
    monkeypatch.setenv("DISTCC_HOSTS", f"{down} localhost")
    anew(shop, "distcc")
    assert re.search(f"warning: distcc did without a server: .*{down}", capsys.readouterr().err)


def test_its_errors_do_not_hide_the_compilers(shop, monkeypatch):
    monkeypatch.delenv("DISTCC_FALLBACK")
    (shop.tree / "kernel/main.c").write_text("#error mine\n")
    with pytest.raises(DoesNotBuild, match="#error mine") as caught:
        anew(shop, "distcc")
    assert "distcc[" not in str(caught.value)


@pytest.mark.parametrize("way", ["wrapper", "for a module", "by the compiler's name"])
def test_a_farm_with_another_compiler_is_refused(shop, way):
    (shop.folder / "other.h").write_text('asm(".ident \\"GCC: (Elsewhere) 4.9\\"");\n')
    sent = "*.ko*" if way == "for a module" else "*.c\\ *"
    text = f'case "$*" in {sent}) exec "$@" -include {shop.folder}/other.h ;; esac; exec "$@"'
    wrapper, more = script(shop.folder / "farm", text), ""
    if way == "for a module":
        with (shop.tree / "Makefile").open("a") as makefile:
            makefile.write("bzImage: | module\nmodule:\n\t$(CC) -c kernel/main.c -o $(O)/a.ko\n")
    elif way == "by the compiler's name":
        (shop.folder / "cc").symlink_to(script(shop.folder / "distcc", f'exec {wrapper} gcc "$@"'))
        wrapper, more = "", 'toolchain.compiler = "./cc"'
    with pytest.raises(Failure, match=r"compiled by GCC: \(Elsewhere\) 4\.9, but the compiler here is GCC"):
        anew(shop, wrapper, more)
    assert not list(cache.root().rglob("*.o")) and not list(cache.root().glob("kernels/*/bzImage"))


def test_a_farm_is_given_as_many_jobs_as_it_takes(tmp_path, monkeypatch):
    monkeypatch.delenv("KMATRIX_JOBS", raising=False)
    monkeypatch.setenv("DISTCC_HOSTS", "127.0.0.1:1/200 127.0.0.1:2/300")
    assert kbuild.jobs(Toolchain(wrapper="ccache distcc")) == 500
    assert kbuild.jobs(Toolchain(wrapper="ccache")) == len(os.sched_getaffinity(0))
    (tmp_path / "CCACHE_DIR/ccache.conf").write_text("prefix_command = distcc\n")
    assert kbuild.jobs(Toolchain(wrapper="ccache")) == 500
    monkeypatch.setenv("KMATRIX_JOBS", "3")
    assert kbuild.jobs(Toolchain(wrapper="distcc")) == 3
