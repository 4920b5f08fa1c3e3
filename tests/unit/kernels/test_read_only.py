"""Inputs with read-only folders, as Nix, Guix and Bazel make them, for a user whom modes bind."""

import os
import subprocess
import sys

from kmatrix.host import cache, inventory
from kmatrix.host.files import make_writable
from tests.unit.kernels.build.test_builds import OBTAIN
from tests.unit.kernels.fake_linux.scripts.kbuild import bzimage, write

ORDINARY = ["unshare", "--map-user=1000", "--map-group=1000"] * (os.getuid() == 0)
SEALED = """
from kmatrix.host import cache
def make(entry):
    (entry / "sealed/inner").mkdir(parents=True)
    (entry / "sealed").chmod(0o555)
    {}
cache.cached("things", {{}}, make)
"""


def python(program, *arguments):
    return subprocess.run(
        [*ORDINARY, sys.executable, "-c", program, *arguments], capture_output=True, text=True
    )


def test_read_only_modules_and_a_read_only_tarball(shop):
    write(shop.folder / "bzImage", bzimage("6.1.0 (a@b) #1", b"CONFIG_A=y\n"))
    write(shop.folder / "modules/modules.builtin", b"")
    write(shop.folder / "modules/modules.dep", b"")
    subprocess.run(["chmod", "-R", "a-w", shop.folder / "modules", shop.tree], check=True)
    ready = '[kernels.r]\nbinary = "bzImage"\nmodules = "modules"\n[variants.plain]'
    result = python(OBTAIN, shop.matrix(source=shop.tarball(), variants=ready))
    make_writable(shop.folder)
    assert result.returncode == 0, result.stderr


def test_what_a_killed_or_failed_run_sealed_does_not_stop_the_next():
    assert python(SEALED.format("import os; os.kill(os.getpid(), 9)")).returncode == -9
    assert "ZeroDivisionError" in python(SEALED.format("1 / 0")).stderr
    assert inventory.entries() == []
    assert python(SEALED.format("pass")).returncode == 0
    make_writable(cache.root())
