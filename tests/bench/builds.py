"""Building an image from an empty cache, and building it again."""

import os

from tests.bench.figures import Figure, cost
from tests.system import harness

MATRIX = """
workloads = ["syscall"]
rounds = {rounds}
{kernel}
[axes]
pti = [true, false]
{axis} = [true, false]
"""
METAL = '[kernels.lts]\nsource = "debian:linux-source-6.12"\nconfig = "metal"'
PATCH = """\
--- a/kernel/sys.c
+++ b/kernel/sys.c
@@ -984,5 +984,5 @@
 SYSCALL_DEFINE0(getppid)
 {
-\tint pid;
+\tvolatile int pid;

 \trcu_read_lock();
"""
COSTLY = ("Download", "Unpacking", "Configuring", "Compiling")


def ready_made(folder):
    first = _build(folder, harness.STOCK)
    yield _rebuilt(folder, harness.STOCK, "Debian's kernel", first)


def compiled(folder):
    first = _build(folder, METAL)
    yield _rebuilt(folder, METAL, "`metal`", first)
    (folder / "a.patch").write_text(PATCH)
    patched = _build(folder, f'{METAL}\npatches = ["a.patch"]')
    yield Figure(
        "the same with a patch to one file",
        patched.cpu,
        "the first build",
        first.cpu,
        less=True,
        unit="CPU s",
    )
    # The tree and the root file system are in the cache by now, so this is the compile and little else.
    defconfig = _build(folder, METAL.replace("metal", "defconfig"), rounds=1).cpu
    what, against = "four `metal` cells, empty cache", "four `defconfig` builds"
    yield Figure(what, first.cpu, against, 4 * defconfig, 6, less=True, unit="CPU s")


def _build(folder, kernel, rounds=6, axis="retpoline"):
    (folder / "matrix.toml").write_text(MATRIX.format(kernel=kernel, rounds=rounds, axis=axis))
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "cache")}
    return cost(harness.KMATRIX, "build", "matrix.toml", "-o", "sweep.img", cwd=folder, env=environment)


def _rebuilt(folder, kernel, name, first):
    again = _build(folder, kernel, rounds=12, axis="spectre_v1")
    assert any(word in first.output for word in COSTLY), first.output
    assert not any(word in again.output for word in COSTLY), again.output
    what = f"other variants and rounds, {name}"
    return Figure(what, again.cpu, "the first build", first.cpu, less=True, unit="CPU s")
