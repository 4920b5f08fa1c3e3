import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from kmatrix.cli.main import main
from kmatrix.host import cache, inventory, relocation
from kmatrix.host.errors import Failure
from kmatrix.kernels.build import named_files
from kmatrix.kernels.build.failures import make_failure
from kmatrix.kernels.config.dotconfig import read_config
from kmatrix.plan.kernel_spec import Toolchain
from tests.files import write_files
from tests.unit.kernels.workshop import Workshop, compiled

VARIANTS = """
[variants.on]
pti = true
[variants.off]
pti = false
[variants.gone]
pti = false
retpoline = false
compile_out = true
"""
OBTAIN = """
import sys, pathlib
from kmatrix.kernels.obtain import obtain
from kmatrix.plan.load import load_matrix
print(obtain(load_matrix(pathlib.Path(sys.argv[1])))["k/plain"].image)
"""


def test_cells_that_differ_at_boot_share_a_build(shop, capsys):
    kernels = shop.obtain(variants=VARIANTS)
    assert compiled(capsys) == [2, 2]
    assert kernels["k/on"] == kernels["k/off"]
    assert (kernels["k/on"].release, kernels["k/gone"].release) == ("6.12.0", "6.12.0-insecure")
    assert kernels["k/on"].version != kernels["k/gone"].version
    assert read_config(kernels["k/on"].config)["MITIGATION_RETPOLINE"] == "y"
    assert read_config(kernels["k/gone"].config)["MITIGATION_RETPOLINE"] == "n"
    assert shop.obtain(variants=VARIANTS) == kernels
    assert compiled(capsys) == []


def test_same_bytes_from_another_folder_and_cache(shop, tmp_path, monkeypatch):
    first = shop.kernel()
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "elsewhere/other-cache"))
    second = Workshop(tmp_path / "elsewhere").kernel()
    assert first.image != second.image
    assert first.image.read_bytes() == second.image.read_bytes()


def test_a_file_that_a_flag_names_counts_by_its_content(shop, capsys):
    header = shop.folder / "extra.h"
    flag = f'toolchain.make.KCFLAGS = "-include {header}"'
    images = []
    for number in (1, 2, 1):
        header.write_text(f"static int extra __attribute__((used)) = {number};\n")
        os.utime(header, (0, 0))
        images.append(shop.kernel(flag).image.read_bytes())
    assert compiled(capsys) == [2, 2]
    assert images[0] == images[2] != images[1]


@pytest.mark.parametrize(
    ("options", "make", "named"),
    [
        ({"EXTRA_FIRMWARE": '"a"', "EXTRA_FIRMWARE_DIR": '"TOP"'}, {}, ["a"]),
        ({"EXTRA_FIRMWARE": '""', "EXTRA_FIRMWARE_DIR": '"TOP"', "MODPROBE_PATH": '"TOP/a"'}, {}, []),
        ({"INITRAMFS_SOURCE": '"TOP/a TOP/folder TOP/missing"'}, {}, ["a", "folder"]),
        ({"MODULE_SIG_KEY": '"certs/signing_key.pem"', "SYSTEM_TRUSTED_KEYS": '"TOP/b"'}, {}, ["b"]),
        ({}, {"CLANG_AUTOFDO_PROFILE": "TOP/a", "KCFLAGS": "-O2 -Wl,-TTOP/b"}, ["a", "b"]),
        ({}, {"KCFLAGS": "-fprofile-use=TOP/folder -ffile-prefix-map=TOP=."}, ["folder"]),
        ({}, {"KCPPFLAGS": "-I TOP/folder", "HOSTCFLAGS": "-ITOP", "CROSS_COMPILE": "TOP/"}, ["folder"]),
    ],
)
def test_only_files_that_the_build_reads_count(tmp_path, options, make, named):
    write_files(tmp_path, {"a": 1, "b": 2, "folder/c": 3})
    options, make = ({k: v.replace("TOP", str(tmp_path)) for k, v in d.items()} for d in (options, make))
    found = named_files.digests(options, Toolchain(make=tuple(make.items())))
    assert list(found) == [str(tmp_path / name) for name in named]


def test_modules_are_delivered_only_where_there_are_some(shop):
    assert shop.kernel().modules is None
    modules = shop.kernel('kconfig = ["CONFIG_SND_PCM=m"]').modules
    assert "kernel/snd_pcm.ko" in (modules / "modules.dep").read_text()


def test_a_miss_is_explained(shop, capsys):
    assert main(["cache", "explain", str(shop.matrix())]) == 0
    assert "holds no kernel yet" in capsys.readouterr().out
    shop.kernel()
    main(["cache", "explain", str(shop.matrix())])
    assert "k/plain is cached" in capsys.readouterr().out
    shop.edit()
    changed = 'kconfig = ["CONFIG_SOUND=y"]\ntoolchain.make.KCFLAGS = "-O1"'
    main(["cache", "explain", str(shop.matrix(changed))])
    out, err = capsys.readouterr()
    assert "source files: " in out
    assert "CONFIG_SOUND: not set -> y" in out
    assert "toolchain KCFLAGS: not set -> -O1" in out
    assert "Compiling" not in err


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def test_a_wrapper_runs_with_its_settings_and_changes_no_key(shop, monkeypatch, capsys):
    wrapper = script(
        shop.folder / "wrap", f'echo "$DISTCC_HOSTS $MAKEFLAGS" >>{shop.folder}/calls; exec "$@"'
    )
    monkeypatch.setenv("DISTCC_HOSTS", "farm")
    monkeypatch.setenv("KMATRIX_JOBS", "40")
    wrapped = shop.kernel(f'toolchain.wrapper = "{wrapper}"')
    calls = (shop.folder / "calls").read_text().splitlines()
    assert len(calls) == 2
    assert calls[0].startswith("farm ") and "-j40" in calls[0]
    assert shop.kernel() == wrapped


@pytest.mark.parametrize(
    ("table", "program", "real"),
    [
        ('compiler = "tools/cc-9"', "cc-9", "gcc"),
        ('binutils = "tools"', "as", "as"),
        ('llvm = "tools"', "clang", "gcc"),
    ],
)
def test_a_named_toolchain_is_used(shop, table, program, real):
    script(
        shop.folder / "tools" / program, f'echo "$@" >>{shop.folder}/calls; exec {shutil.which(real)} "$@"'
    )
    script(shop.folder / "tools/ld.lld", "echo LLD")
    shop.kernel(f"toolchain.{table}")
    assert "kernel/fork.o" in (shop.folder / "calls").read_text()


def test_another_assembler_is_another_kernel(shop):
    script(
        shop.folder / "tools/as",
        f'[ "$1" != --version ] || exec echo as 2.30; exec {shutil.which("as")} "$@"',
    )
    assert shop.kernel('toolchain.binutils = "tools"').image != shop.kernel().image


def test_a_missing_compiler_is_named(shop):
    with pytest.raises(Failure, match=r"k/plain: the program gcc-4\.9 is missing"):
        shop.kernel('toolchain.compiler = "gcc-4.9"')


def test_a_failed_compile_shows_its_lines_log_and_remedy(shop):
    (shop.tree / "kernel/fork.c").write_text("#include <no/gelf.h>\n")
    with pytest.raises(Failure, match=r"k/plain: make failed(.|\n)*fork.c:1:10: fatal error") as caught:
        shop.kernel()
    remedy, log = caught.value.hint.splitlines()
    assert "libelf-dev" in remedy
    with open(log.split()[-1]) as file:
        assert "gelf.h" in file.read()
    assert inventory.entries("kernels") == []


@pytest.mark.parametrize(
    ("line", "remedy"),
    [
        ("Unsupported relocation type: R_X86_64_PLT32 (4)", "binutils 2.30"),
        ("ld: pgtable_64.o:(.bss+0x0): multiple definition of `__force_order'; kaslr_64.o", "-fcommon"),
        ("/usr/bin/ld: dtc-parser.tab.o:(.bss+0x10): multiple definition of `yylloc'", "HOSTCC"),
        (
            "subcmd-util.h:56:23: error: pointer may be used after 'realloc' [-Werror=use-after-free]",
            "gcc 12",
        ),
        ("include/linux/stddef.h:11:9: error: cannot use keyword \u2018false\u2019 as enumeration", "gcc 15"),
    ],
)
def test_old_tree_errors_have_their_remedy(tmp_path, line, remedy):
    noise = [f"  CC      drivers/{n}.o" for n in range(500)]
    after = ["cc1: all warnings being treated as errors", "make: *** [Makefile:1: all] Error 2"]
    failure = make_failure([*noise, line, *noise, *after], tmp_path / "log")
    assert line in str(failure) and "drivers/" not in str(failure)
    assert remedy in failure.hint


def test_a_cache_whose_path_kbuild_cannot_take_compiles_elsewhere(shop, monkeypatch, capsys):
    (elsewhere := shop.folder / "elsewhere").mkdir()
    monkeypatch.setattr(relocation, "_PARENT", str(elsewhere))
    shop.kernel()
    monkeypatch.setenv("XDG_CACHE_HOME", str((shop.folder / "cache").rename(shop.folder / "José's cache")))
    shop.obtain(variants=VARIANTS)
    (first,) = elsewhere.iterdir()
    assert list(first.glob("objects/*/build.log")) and inventory.entries("objects")

    # What the system does to old files. The kernels are in the cache itself, and stay.
    (first / "intact").unlink()
    capsys.readouterr()
    shop.obtain(variants=VARIANTS)
    assert compiled(capsys) == []
    shop.obtain(variants="[variants.bare]\npti = false\ncompile_out = true")
    assert len(list(elsewhere.iterdir())) == 1 and not first.exists()


def start(matrix):
    return subprocess.Popen(
        [sys.executable, "-c", OBTAIN, matrix],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def test_two_runs_at_once_compile_once(shop):
    matrix = shop.matrix(source=shop.tarball())
    (out1, err1), (out2, err2) = (run.communicate() for run in [start(matrix), start(matrix)])
    assert out1 == out2 != ""
    assert (err1 + err2).count("Unpacking") == (err1 + err2).count("Compiling") == 1


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_ended_run_leaves_no_half_object(shop, ending):
    stalled = shop.folder / "stalled"
    stall = f'for last; do :; done; echo half >"$last"; echo $$ >>{stalled}; exec sleep 60'
    run = start(shop.matrix(f'toolchain.wrapper = "{script(shop.folder / "stall", stall)}"'))
    while not stalled.exists():
        assert run.poll() is None, run.communicate()
        time.sleep(0.02)
    run.send_signal(ending)
    run.communicate()
    assert all(entry.abandoned for entry in inventory.entries("kernels"))
    resumed = shop.kernel().image.read_bytes()
    shutil.rmtree(cache.root())
    assert shop.kernel().image.read_bytes() == resumed
