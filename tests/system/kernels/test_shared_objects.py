"""The real Kbuild, going from the plain 6.12 to a patched one and back among the same objects."""

import re

import pytest

from kmatrix.host import cache
from kmatrix.kernels.build.builds import compile_kernel, configured
from kmatrix.plan.load import load_matrix
from tests.system import harness

pytestmark = pytest.mark.optin

# A few files include this header.
PATCH = """\
--- a/fs/pnode.h
+++ b/fs/pnode.h
@@ -7,4 +7,5 @@
 #ifndef _LINUX_PNODE_H
 #define _LINUX_PNODE_H
+static __used int added_by_a_patch(void) { return 1; }

 #include <linux/list.h>
"""
PATCHED = '[kernels.patched]\nsource = "debian:linux-source-6.12"\nconfig = "qemu"\npatches = ["*.patch"]\n'


def remake(job):
    """Its bzImage and symbols, and how many files that took, even if the cache has the kernel."""
    with job.made(["bzImage"], {"KBUILD_BUILD_VERSION": f"1-{cache.key(job.manifest)}"}) as made:
        files = len(re.findall(r"(?m)^  CC ", made.log.read_text()))
        image = (made.objects / "arch/x86/boot/bzImage").read_bytes()
        return image, (made.objects / "System.map").read_text(), files


def test_a_patch_costs_its_own_files_and_leaves_no_trace(tmp_path):
    (tmp_path / "a.patch").write_text(PATCH)
    (tmp_path / "matrix.toml").write_text(harness.SMALL + PATCHED)
    with configured(load_matrix(tmp_path / "matrix.toml")) as jobs:
        plain, patched = jobs.values()
        fresh = compile_kernel(plain).image.read_bytes()
        _, symbols, _ = remake(patched)
        assert "added_by_a_patch" in symbols
        image, symbols, files = remake(plain)
    assert "added_by_a_patch" not in symbols and 0 < files < 20
    assert image == fresh
