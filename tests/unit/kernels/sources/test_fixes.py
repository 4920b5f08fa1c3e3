"""The miniature tree is given an old tree's faults, which the real make, compiler and linker then meet."""

import re
import subprocess

import pytest

from kmatrix.cli.main import main
from kmatrix.host import cache
from kmatrix.host.errors import Failure
from kmatrix.kernels.build import kbuild
from kmatrix.kernels.sources import fixes
from kmatrix.plan.kernel_spec import Toolchain
from tests.unit.kernels.fake_linux.scripts.kbuild import write
from tests.unit.kernels.workshop import compiled

RELOCS = """\
#include <elf.h>
int main(void) {
\tswitch (R_X86_64_PLT32) {
\tcase R_X86_64_PC32:
\t\treturn 0;
\t}
\treturn 1;
}
"""
BOOT = "arch/x86/boot/compressed"
# For each fix: files that lack it, and a recipe that fails for that reason.
FAULTS = {
    "hash signs in makefiles": (
        {"tools/build/Build.include": "note = $(strip printf '\\# a remark\\n')\n"},
        "make -f $(srctree)/tools/build/Build.include --eval 'a:; $$(note) > a.cmd'"
        " && make -f a.cmd --eval b:",
    ),
    "use-after-free warning": (
        {
            "tools/lib/subcmd/subcmd-util.h": "#include <stdlib.h>\n"
            "void *grow(void *ptr) { free(ptr); return realloc(ptr, 1); }\n",
            "tools/lib/subcmd/Makefile": "CFLAGS := -Wall -Werror -O2\n",
        },
        "make -f $(srctree)/tools/lib/subcmd/Makefile"
        " --eval 'a:; gcc $$(CFLAGS) -c -xc $(srctree)/tools/lib/subcmd/subcmd-util.h'",
    ),
    "section symbols for objtool": (
        {
            "tools/objtool/elf.c": 'WARN("missing symbol table"); /* knows ".cold" */\n',
            "scripts/Makefile.build": "__objtool_obj = sh -c 'readelf -s $$0 | grep SECTION'\n"
            "a.o:\n\tas /dev/null -o $@\n\t$(__objtool_obj) $(objtool_args) $@\n",
        },
        "make -B -f $(srctree)/scripts/Makefile.build",
    ),
    "PLT32 relocations": (
        {"arch/x86/tools/relocs.c": RELOCS},
        "gcc $(srctree)/arch/x86/tools/relocs.c && ./a.out",
    ),
    "2 MiB alignment": (
        {"arch/x86/Makefile": "CONFIG_X86_64 = y\nUTS_MACHINE = x86_64\nLDFLAGS := -m elf_$(UTS_MACHINE)\n"},
        "echo nop | as && make -f $(srctree)/arch/x86/Makefile --eval 'b:; ld $$(LDFLAGS) a.out -o b' -B"
        " && readelf -lW b | grep 'LOAD.*0x200000$$'",
    ),
    "__force_order defined twice": (
        {f"{BOOT}/{name}.c": "unsigned long __force_order;\n" for name in ("kaslr_64", "pgtable_64")},
        f"gcc -r $(srctree)/{BOOT}/*.c",
    ),
    "stack canary of further CPUs": (
        {
            "arch/x86/kernel/smpboot.c": '#define mb() asm volatile("" ::: "memory")\n'
            "void boot_init_stack_canary(void), cpu_startup_entry(int);\n"
            "void start(void)\n{\n\tboot_init_stack_canary();\n\tcpu_startup_entry(1);\n}\n"
        },
        "gcc -O2 -S -o - $(srctree)/arch/x86/kernel/smpboot.c | grep call.cpu_startup_entry",
    ),
    "SELinux's address families": (
        {
            "scripts/selinux/genheaders/genheaders.c": '#include <sys/socket.h>\n#include "classmap.h"\n',
            "security/selinux/include/classmap.h": "#if PF_MAX > 44\n#error more families\n#endif\n",
        },
        "gcc -c -I$(srctree)/security/selinux/include $(srctree)/scripts/selinux/genheaders/genheaders.c",
    ),
}


def age(shop, *names):
    for number, name in enumerate(names):
        files, recipe = FAULTS[name]
        for path, text in files.items():
            write(shop.tree / path, text.encode())
        with (shop.tree / "Makefile").open("a") as makefile:
            makefile.write(
                f"bzImage: | old{number}\nold{number}:\n\tmkdir -p $(O)/$@.d && cd $(O)/$@.d && {recipe}\n"
            )


def lacking(folder, compiler=""):
    files = {name: (folder / name).read_bytes() for name in fixes.named_files() if (folder / name).exists()}
    return fixes.lacking(files, lambda script: kbuild.succeeds(Toolchain(str(compiler)), script))


def wrapped(folder, flags):
    """A compiler with other defaults."""
    (path := folder / "other gcc").write_text(f'#!/bin/sh\nexec gcc {flags} "$@"\n')
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_stops_a_build_and_is_mended_once(shop, name):
    def builds():
        command = ["make", "-s", f"O={shop.folder}", "old0"]
        return subprocess.run(command, cwd=shop.tree, capture_output=True).returncode == 0

    age(shop, name)
    assert not builds()
    fixed = lacking(shop.tree)
    assert fixed.names == (name,)
    for path, content in fixed.files.items():
        write(shop.tree / path, content)
    assert builds()
    assert lacking(shop.tree).names == ()


def test_an_old_tarball_is_built_from_a_copy_whose_fixes_are_listed_and_in_the_key(shop, capsys, monkeypatch):
    age(shop, *FAULTS)
    kernel = shop.kernel(source=shop.tarball().name)
    assert set(kernel.origin["build fixes"].split(", ")) == set(FAULTS)
    assert kernel.compiler.startswith("gcc ")
    assert next(cache.root().glob("trees/*/linux/arch/x86/tools/relocs.c")).read_text() == RELOCS
    assert shop.kernel(source="linux.tar.xz") == kernel and compiled(capsys) == [2]
    assert main(["deb", str(shop.matrix(source="linux.tar.xz")), "-o", str(shop.folder / "packages")]) == 0

    fix = fixes.table()["PLT32 relocations"]
    spoilt = fix.model_copy(update={"edits": [fix.edits[0].model_copy(update={"put": r"\g<0> "})]})
    monkeypatch.setitem(fixes.table(), "PLT32 relocations", spoilt)
    with pytest.raises(Failure, match="make failed"):
        shop.kernel(source="linux.tar.xz")


def test_a_tree_that_lacks_none_is_compiled_as_it_is(shop):
    assert set(shop.kernel(source=shop.tarball()).origin) == {"source", "sha256"}
    original, copy = (next(cache.root().glob(f"{kind}/*/linux/Makefile")) for kind in ("trees", "copies"))
    assert copy.samefile(original)


def test_a_fix_that_the_users_patch_holds_is_not_made_again(shop):
    age(shop, "PLT32 relocations")
    (shop.folder / "a.patch").write_text(
        "--- a/arch/x86/tools/relocs.c\n+++ b/arch/x86/tools/relocs.c\n@@ -4,2 +4,3 @@\n"
        " \tcase R_X86_64_PC32:\n+\tcase R_X86_64_PLT32:\n \t\treturn 0;\n"
    )
    assert "build fixes" not in shop.kernel('patches = ["a.patch"]', source=shop.tarball()).origin


def test_the_kernels_own_compiler_decides(shop):
    age(shop, "__force_order defined twice")
    assert lacking(shop.tree).names
    assert not lacking(shop.tree, wrapped(shop.folder, "-fcommon")).names


@pytest.mark.parametrize(
    ("name", "default", "flags"),
    [
        ("no CET by default", "-fcf-protection", ["-fcf-protection=none"]),
        ("C11 for the boot code", "-Dfalse=0", ["-std=gnu11"]),
    ],
)
def test_the_defaults_of_other_hosts_compilers_are_undone(tmp_path, name, default, flags):
    write(tmp_path / "arch/x86/Makefile", b"\nREALMODE_CFLAGS\t:= -m16\nexport REALMODE_CFLAGS\n")
    fixed = lacking(tmp_path, wrapped(tmp_path, default))
    assert fixed.names == (name,)
    show = ["make", "-sf-", "--eval", "a:; @echo $(REALMODE_CFLAGS)"]
    shown = subprocess.check_output(show, input=fixed.files["arch/x86/Makefile"]).decode()
    assert set(shown.split()) == {"-m16", *flags}


def test_no_fix_names_a_mitigation_or_does_without_objtool():
    for fix in fixes.table().values():
        for edit in fix.edits:
            assert not re.search("(?i)mitigation|retpoline|thunk|isolation|indirect|SKIP_STACK", edit.put)
