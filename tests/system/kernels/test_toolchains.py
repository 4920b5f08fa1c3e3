"""The real 6.12 compiled with clang, through ccache and on a distcc server: 40 CPU minutes in all."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from kmatrix.host import cache
from kmatrix.host.files import remove_tree
from kmatrix.kernels.build.builds import compile_kernel, configured
from kmatrix.plan.load import load_matrix
from tests import distcc
from tests.system import harness

pytestmark = pytest.mark.optin

USUAL_HOME = cache.root().parent
SWEEP = 'workloads = ["syscall"]\nquick = true\nrounds = 1\n'
VARIANTS = "\n[axes]\npti = [true, false]\n"


def small(folder, toolchain=""):
    (folder / "matrix.toml").write_text(SWEEP + harness.SMALL + toolchain + VARIANTS)
    return load_matrix(folder / "matrix.toml")


def compile_small(folder, toolchain=""):
    with configured(small(folder, toolchain)) as jobs:
        (job,) = jobs.values()
        return compile_kernel(job)


def swept(folder, toolchain):
    image = harness.build(folder, SWEEP + harness.SMALL + toolchain + VARIANTS)
    report = harness.sweep(image, "--cpus", "1")
    assert [boot["status"] for boot in report["boots"]] == ["ok", "ok"]
    return harness.kmatrix("report", image, "--all").stdout


def ccache_counts():
    """Since the last call."""
    lines = subprocess.check_output(["ccache", "--print-stats"], text=True).splitlines()
    subprocess.check_output(["ccache", "--zero-stats"])
    return {name: int(count) for name, count in map(str.split, lines)}


@dataclass
class Farm:
    """A cache of its own in which the kernel was compiled by `ccache distcc`."""

    folder: Path
    plain: bytes
    image: bytes
    served: list[str]
    counts: dict[str, int]


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("farm")
    plain, usual = compile_small(folder), cache.root()
    with pytest.MonkeyPatch.context() as patch, distcc.server(folder / "server.log") as host:
        # No cache key names the wrapper, so the usual cache would answer with the plain kernel.
        patch.setenv("XDG_CACHE_HOME", str(folder / "first"))
        for manifest in usual.glob("trees/*/manifest.json"):
            if plain.origin["sha256"] in manifest.read_text():
                shutil.copytree(manifest.parent, cache.root() / "trees" / manifest.parent.name, symlinks=True)
        for name in ("CCACHE_DIR", "DISTCC_DIR"):
            (folder / name).mkdir()
            patch.setenv(name, str(folder / name))
        patch.setenv("DISTCC_HOSTS", host)
        patch.setenv("DISTCC_FALLBACK", "0")
        image = compile_small(folder, 'toolchain.wrapper = "ccache distcc"').image.read_bytes()
        served = distcc.served(folder / "server.log")
        yield Farm(folder, plain.image.read_bytes(), image, served, ccache_counts())
    remove_tree(folder)


def test_clang(tmp_path):
    assert re.search(r"compiler.*clang version", swept(tmp_path, "toolchain.llvm = true"))


def compiled_files():
    return len(re.findall(r"(?m)^  CC ", next(cache.root().glob("objects/*/build.log")).read_text()))


def forget_the_kernel():
    for kind in ("kernels", "objects"):
        remove_tree(cache.root() / kind)


def test_ccache_and_distcc_give_the_plain_kernel(farm):
    print(f"{compiled_files()} files compiled, {len(farm.served)} by the server; ccache: {farm.counts}")
    # The few others are objtool's, or hold an .incbin.
    assert len(farm.served) > 0.95 * compiled_files() > 500
    assert farm.image == farm.plain


def test_distcc_alone_gives_the_plain_kernel(farm):
    forget_the_kernel()
    earlier = len(distcc.served(farm.folder / "server.log"))
    image = compile_small(farm.folder, 'toolchain.wrapper = "distcc"').image.read_bytes()
    served = len(distcc.served(farm.folder / "server.log")) - earlier
    print(f"{compiled_files()} files compiled, {served} by the server")
    assert served > 0.95 * compiled_files() > 500
    assert image == farm.plain


def test_ccache_alone_hits_from_another_cache_folder(farm, monkeypatch):
    forget_the_kernel()
    moved = (farm.folder / "first").rename(farm.folder / "another-folder")
    monkeypatch.setenv("XDG_CACHE_HOME", str(moved))
    try:
        kernel = compile_small(farm.folder, 'toolchain.wrapper = "ccache"').image.read_bytes()
    finally:
        moved.rename(farm.folder / "first")
    counts = ccache_counts()
    print(f"ccache: {counts}")
    assert counts["direct_cache_hit"] > 500 and counts["cache_miss"] < 10
    assert kernel == farm.plain


def test_the_wrapped_kernel_sweeps(farm, tmp_path, monkeypatch):
    (tmp_path / "bzImage").write_bytes(farm.image)
    monkeypatch.setenv("XDG_CACHE_HOME", str(USUAL_HOME))
    matrix = f'{SWEEP}launcher = "wrapped"\n[kernels.wrapped]\nbinary = "bzImage"\n{VARIANTS}'
    boots = harness.sweep(harness.build(tmp_path, matrix), "--cpus", "1")["boots"]
    assert [boot["status"] for boot in boots] == ["ok", "ok"]
