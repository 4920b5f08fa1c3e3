"""What a second revision costs, and that it is the kernel which a fresh build gives."""

import json
import os
import re
import shutil
import time

import pytest

from kmatrix.host import cache, inventory
from kmatrix.host.errors import Failure
from kmatrix.kernels.build.failures import DoesNotBuild, make_failure
from tests.unit.kernels.build.test_builds import script, start
from tests.unit.kernels.sources.test_sources import PATCH, snapshot
from tests.unit.kernels.workshop import compiled


def others(**sources):
    tables = (f'[kernels.{name}]\nconfig = "qemu"\nsource = {text}\n' for name, text in sources.items())
    return f"{''.join(tables)}[variants.plain]"


def fresh(shop, *arguments, **keywords):
    shutil.rmtree(cache.root())
    return shop.kernel(*arguments, **keywords).image.read_bytes()


def test_commits_under_any_names_cost_their_changes_and_are_configured_once(shop, capsys):
    commits = [shop.edit() or shop.commit() for _ in range(3)]
    shop.edit("kernel/main.c")
    variants = others(b=f'"git:linux#{commits[0]}"', c='"git:linux#HEAD^"', d='"git:linux"', edited='"linux"')
    kernels = shop.obtain(source="git:linux#HEAD", variants=variants)
    said = capsys.readouterr().err
    assert said.count("Configuring") == 1
    assert re.findall(r": (.*) compiled in", said) == ["2 files", "1 file", "1 file", "2 files"]
    images = {name: kernel.image.read_bytes() for name, kernel in kernels.items()}

    # Kernels that are in the cache are not laid out again.
    before = snapshot(cache.root() / "copies")
    shop.obtain(source=f"git:linux#{commits[0]}", variants=others(c='"git:linux#HEAD^"'))
    assert snapshot(cache.root() / "copies") == before
    assert images["c/plain"] == fresh(shop, source=f"git:linux#{commits[1]}")
    assert images["edited/plain"] == fresh(shop)


@pytest.mark.parametrize("source", ["linux", "linux.tar.xz", "git:linux"])
def test_a_tree_with_and_without_patches_is_compiled_once(shop, capsys, source):
    shop.tarball()
    shop.commit()
    (shop.folder / "a.patch").write_text(PATCH.format(2))
    kernels = shop.obtain('patches = ["a.patch"]', others(base=f'"{source}"'), source=source)
    assert compiled(capsys) == [2, 1]
    assert kernels["base/plain"].image.read_bytes() == fresh(shop, source=source)


def test_a_change_to_kconfig_is_seen(shop, capsys):
    shop.commit()
    with (shop.tree / "Kconfig").open("a") as file:
        file.write('\nconfig NEW\n\tbool "new"\n')
    shop.commit()
    kernels = shop.obtain(source="git:linux#HEAD^", variants=others(new='"git:linux"'))
    assert ["NEW" in kernel.options for kernel in kernels.values()] == [False, True]


def test_other_series_and_other_options_keep_their_own_objects(shop, capsys):
    makefile = (shop.tree / "Makefile").read_text()
    for level in (1, 6):
        (shop.tree / "Makefile").write_text(f"VERSION = 6\nPATCHLEVEL = {level}\n{makefile}")
        shop.commit()
    variants = others(old='"git:linux#HEAD^"', loud='"git:linux"\nkconfig = ["CONFIG_SOUND=y"]')
    shop.obtain(source="git:linux", variants=variants)
    assert compiled(capsys) == [2, 2, 2]
    shop.obtain(source="git:linux", variants=variants.replace("SOUND=y", "SND_PCM=m"))
    assert compiled(capsys) == [0]


def test_a_commit_that_does_not_build_costs_no_objects(shop, capsys):
    shop.commit()
    shop.kernel(source="git:linux")
    (shop.tree / "kernel/fork.c").write_text("broken")
    shop.commit()
    with pytest.raises(DoesNotBuild):
        shop.kernel(source="git:linux")
    (shop.tree / "kernel/fork.c").write_text("int mended;")
    shop.commit()
    mended = shop.kernel(source="git:linux").image.read_bytes()
    assert compiled(capsys) == [2, 1]
    assert mended == fresh(shop, source="git:linux")


@pytest.mark.parametrize(
    "line",
    [
        "fork.c:9:1: fatal error: error writing to /tmp/cc.s: No space left on device",
        "gcc: fatal error: Killed signal terminated program cc1",
        "/bin/sh: 1: bc: not found",
        "/bin/sh: 1: llvm-objcopy-16: not found",
        "/bin/sh: 1: Cannot fork",
        "gcc: fatal error: cannot execute 'cc1': vfork: Resource temporarily unavailable",
        "env: \N{LEFT SINGLE QUOTATION MARK}perl\N{RIGHT SINGLE QUOTATION MARK}: No such file or directory",
        "distcc[7] (dcc_build_somewhere) ERROR: failed to distribute and fallbacks are disabled",
    ],
)
def test_a_fault_of_this_machine_is_not_held_against_the_commit(tmp_path, line):
    assert type(make_failure([line, "make: *** [Makefile:1: all] Error 2"], tmp_path)) is Failure


def test_a_fault_in_the_tree_may_quote_any_words(tmp_path):
    lines = ["oom_kill.c:9:1: error: expected ';'", '    9 |  pr_err("%s: out of memory", name)']
    assert type(make_failure(lines, tmp_path)) is DoesNotBuild


@pytest.mark.parametrize("command", ["$(srctree)/scripts/forgotten.sh", "$(srctree)/Kconfig", "$(TYPO) x.c"])
def test_a_command_that_a_commit_got_wrong_is_held_against_it(shop, command):
    with (shop.tree / "Makefile").open("a") as makefile:
        makefile.write(f"bzImage: step\nstep:\n\t@true && {command}\n")
    with pytest.raises(DoesNotBuild, match=r"Error 12[67]"):
        shop.kernel()


@pytest.mark.parametrize(
    ("spelling", "old", "new"),
    [
        ("<linux/n.h>", "include/uapi/linux/n.h", "include/linux/n.h"),
        ('"n.h"', "include/n.h", "kernel/n.h"),
    ],
)
def test_a_new_header_that_comes_before_an_old_one_is_compiled(shop, capsys, spelling, old, new):
    with (shop.tree / "Makefile").open("a") as makefile:
        makefile.write("KCFLAGS = -I$(srctree)/include -I$(srctree)/include/uapi -MD -MF $(@D)/.$(@F).cmd\n")
    (shop.tree / "kernel/fork.c").write_text(f"#include {spelling}\n")
    shop.commit()
    for name in (old, "drivers/n.h", "arch/arm/linux/n.h", new):
        (shop.tree / name).parent.mkdir(parents=True, exist_ok=True)
        (shop.tree / name).write_text(f'char from[] = "{name}";\n')
        image = shop.kernel().image.read_bytes()
    assert compiled(capsys) == [2, 0, 0, 1]
    assert image == fresh(shop)


def test_a_file_that_was_generated_gives_way_to_the_trees_own(shop):
    with (shop.tree / "Makefile").open("a") as makefile:
        makefile.write("KCFLAGS = -I$(O) -I$(srctree)\n$(O)/kernel/fork.o: generate\ngenerate:\n")
        makefile.write("\t@[ -e n.h ] || echo 'int generated;' >$(O)/n.h\n")
    (shop.tree / "kernel/fork.c").write_text("#include <n.h>\n")
    shop.commit()
    shop.kernel()
    (shop.tree / "n.h").write_text("int committed;\n")
    assert shop.kernel().image.read_bytes() == fresh(shop)


@pytest.mark.parametrize("fate", ["times lost", "later clock", "whole seconds"])
def test_a_cache_from_another_machine_gives_the_right_kernel(shop, capsys, fate):
    shop.kernel()
    for path in (cache.root() / "objects").rglob("*"):
        moved = int(path.stat().st_mtime) if fate == "whole seconds" else time.time() + 3600
        if path.name == "time" and fate == "later clock":
            path.write_text(json.dumps(moved))
        os.utime(path, (moved, moved))
    for path in (cache.root() / "copies").rglob("*.c") if fate == "whole seconds" else ():
        os.utime(path, (int(path.stat().st_mtime),) * 2)
    shop.edit()
    image = shop.kernel().image.read_bytes()
    assert compiled(capsys) == [2, 1 if fate == "whole seconds" else 2]
    assert image == fresh(shop)


def test_the_object_of_a_removed_file_is_not_linked(shop):
    with (shop.tree / "Makefile").open("a") as makefile:
        makefile.write("bzImage: $(O)/kernel/fork.o\n")
    shop.kernel()
    (shop.tree / "kernel/fork.c").unlink()
    with pytest.raises(DoesNotBuild, match="No rule to make target"):
        shop.kernel()


def test_a_killed_compile_costs_only_its_own_objects(shop, capsys):
    stalled, armed = shop.folder / "stalled", shop.folder / "armed"
    stall = (
        f'[ -e {armed} ] || exec "$@"; for last; do :; done; echo half >"$last"; >{stalled}; exec sleep 60'
    )
    wrapper = f'toolchain.wrapper = "{script(shop.folder / "stall", stall)}"'
    shop.kernel(wrapper)
    shop.edit()
    armed.touch()
    run = start(shop.matrix(wrapper))
    while not stalled.exists():
        assert run.poll() is None, run.communicate()
        time.sleep(0.02)
    run.kill()
    run.communicate()
    armed.unlink()
    resumed = shop.kernel(wrapper).image.read_bytes()
    assert compiled(capsys) == [2, 1]
    assert resumed == fresh(shop)


def test_objects_are_not_trusted_once_their_sources_were_pruned(shop, capsys):
    shop.tarball()
    (shop.folder / "a.patch").write_text(PATCH.format(2))
    shop.kernel('patches = ["a.patch"]', source="linux.tar.xz")
    inventory.remove(inventory.entries("copies"))
    assert shop.kernel(source="linux.tar.xz").image.read_bytes() == fresh(shop, source="linux.tar.xz")


def test_a_link_that_leads_to_another_old_file_is_compiled(shop):
    for name in "ab":
        (shop.tree / f"{name}.c").write_text(f"int {name};\n")
    for name in "ab":
        (shop.tree / "kernel/fork.c").unlink()
        (shop.tree / "kernel/fork.c").symlink_to(f"../{name}.c")
        shop.commit()
        image = shop.kernel(source="git:linux").image.read_bytes()
    assert image == fresh(shop, source="git:linux")
