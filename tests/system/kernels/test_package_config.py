"""A package's configuration on the real tree, held against Debian's own."""

import lzma

import pytest

from kmatrix.host import debian
from kmatrix.kernels.config.dotconfig import read_config
from kmatrix.kernels.packages.package_config import package_job
from kmatrix.kernels.sources.trees import source_trees
from kmatrix.plan.load import load_matrix

MATRIX = """
[kernels.lts]
source = "debian:linux-source-6.12"
config = "debian"
kconfig = ["CONFIG_DEVMEM=n"]
[variants.insecure]
pti = false
compile_out = true
"""


@pytest.mark.optin
def test_a_package_keeps_debians_configuration(tmp_path):
    archive = debian.archive()
    debian.unpack(archive.download(archive.package("linux-config-6.12")), tmp_path)
    packed = tmp_path / "usr/src/linux-config-6.12/config.amd64_none_amd64.xz"
    (tmp_path / "debian").write_bytes(lzma.decompress(packed.read_bytes()))
    (tmp_path / "matrix.toml").write_text(MATRIX)
    matrix = load_matrix(tmp_path / "matrix.toml")
    (cell,) = matrix.cells
    with source_trees(cell.kernel for cell in matrix.cells) as trees:
        job, printed = package_job(matrix, cell, trees[cell.kernel])
    base, symbols = read_config(tmp_path / "debian"), job.tree.symbols
    changed = {n for n, value in base.items() if job.options.get(n, "n") != value and symbols[n].prompt}
    assert all(name in printed for name in changed)
    # BTF goes where pahole is not installed, and what depends on it or on /dev/mem follows.
    followers = {name for name in changed if "BTF" in name or "DEVMEM" in name}
    assert changed - followers <= {
        "MITIGATION_PAGE_TABLE_ISOLATION",
        "LOCALVERSION",
        "SCHED_CLASS_EXT",
        "HID_BPF",
    }
    assert (job.options["DEVMEM"], job.options["MODULE_SIG_ALL"], job.options["IKCONFIG"]) == ("n", "y", "n")
