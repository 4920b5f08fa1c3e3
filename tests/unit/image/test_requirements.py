"""Building images around made-up kernels, which are never booted."""

import struct

import pytest

from kmatrix.formats.journal import Journal
from kmatrix.host import cache, process
from kmatrix.host.errors import BadInput
from kmatrix.image import build, requirements, resolve
from kmatrix.initramfs import newc
from kmatrix.kernels.kernel import Kernel
from kmatrix.plan.load import load_matrix
from tests.unit.kernels.fake_linux.scripts.kbuild import bzimage

ENOUGH = dict.fromkeys(
    "BLK_DEV_INITRD BINFMT_ELF BINFMT_SCRIPT DEVTMPFS PROC_FS SYSFS TMPFS PRINTK FUTEX MULTIUSER BLOCK "  # noqa: SIM905
    "VIRTIO_PCI VIRTIO_BLK KEXEC_FILE RD_GZIP".split(),
    "y",
)


def kernel(folder, *modules, signed=False):
    header = bytearray(b"MZ".ljust(4096, b"\0"))
    struct.pack_into("<I4s168xI", header, 0x3C, 0x40, b"PE\0\0", 1000 * signed)
    (folder / "image").write_bytes(header)
    (folder / "modules.dep").write_text("".join(f"kernel/{name}.ko:\n" for name in modules))
    return Kernel(folder / "image", "6.1.0", "#1", modules=folder if modules else None)


def matrix(folder, rest="", **options):
    (folder / "vmlinuz").write_bytes(bzimage("6.1.0 (a@b) #1", b""))
    (folder / "config-6.1.0").write_text("".join(f"CONFIG_{k}={v}\n" for k, v in (ENOUGH | options).items()))
    text = (
        'workloads = ["w"]\nlauncher = "k"\n[kernels.k]\nbinary = "vmlinuz"\n[workload.w]\ncommand = "true"\n'
    )
    (folder / "m.toml").write_text(text + rest)
    return load_matrix(folder / "m.toml")


def built(folder, rest="", **options):
    build.build_image(matrix(folder, rest, **options), folder / "m.img")
    with (folder / "m.img").open("rb") as file:
        return Journal(file.fileno()).plan


@pytest.mark.parametrize(
    ("options", "modules", "cause"),
    [
        ({"FUTEX": "n"}, (), "it lacks CONFIG_FUTEX$"),
        ({"BINFMT_SCRIPT": "m"}, ("binfmt_script",), "it lacks CONFIG_BINFMT_SCRIPT$"),
        ({"CMDLINE_OVERRIDE": "y"}, (), "ignores the command line"),
        ({"VIRTIO_BLK": "n"}, (), "no disk driver"),
        ({"VIRTIO_PCI": "n"}, (), "no disk driver"),
        ({"VIRTIO_BLK": "m"}, (), r"did not come with it \(virtio_blk\)"),
        ({"VIRTIO_BLK": "m"}, ("ext4",), r"did not come with it \(virtio_blk\)"),
    ],
)
def test_a_kernel_that_cannot_run_a_sweep_is_refused(tmp_path, options, modules, cause):
    requirements.check_can_sweep("k", kernel(tmp_path, "virtio_blk"), ENOUGH | {"VIRTIO_BLK": "m"})
    with pytest.raises(BadInput, match=cause):
        requirements.check_can_sweep("k", kernel(tmp_path, *modules), ENOUGH | options)


def test_a_kernel_from_before_multiuser_was_an_option_can_run_a_sweep(tmp_path):
    requirements.check_can_sweep("k", kernel(tmp_path), {k: v for k, v in ENOUGH.items() if k != "MULTIUSER"})
    with pytest.raises(BadInput, match="lacks CONFIG_MULTIUSER"):
        requirements.check_can_sweep("k", kernel(tmp_path), ENOUGH | {"MULTIUSER": "n"})


def test_a_driver_whose_package_was_not_listed_counts_as_off(tmp_path):
    usable = requirements.usable(kernel(tmp_path, "dm-mod"), {"BLK_DEV_DM": "m", "MD_RAID1": "m"})
    assert usable == {"BLK_DEV_DM": "m", "MD_RAID1": "n"}


def test_the_launcher_has_to_be_able_to_start_every_cell(tmp_path):
    strict = ENOUGH | {"KEXEC_SIG": "y", "KEXEC_SIG_FORCE": "y"}
    requirements.check_can_launch(strict, {"k": kernel(tmp_path, signed=True)})
    requirements.check_can_launch(strict | {"KEXEC": "y"}, {"k": kernel(tmp_path)})
    for config in (strict, strict | {"KEXEC": "y", "LOCK_DOWN_KERNEL_FORCE_INTEGRITY": "y"}):
        with pytest.raises(BadInput, match="only signed kernels, and k is not"):
            requirements.check_can_launch(config, {"k": kernel(tmp_path)})
    with pytest.raises(BadInput, match="lacks CONFIG_KEXEC_FILE"):
        requirements.check_can_launch(ENOUGH | {"KEXEC_FILE": "n"}, {})


def test_a_kernel_without_gzip_or_lz4_gets_a_plain_initramfs(tmp_path):
    plan = built(tmp_path, RD_GZIP="n", RD_ZSTD="y")
    image = (tmp_path / "m.img").read_bytes()
    initrd = b"".join(image[part.offset : part.offset + part.size] for part in plan.cells[0].boot.initrd)
    assert {"/init", "/etc/kmatrix/image.json"} <= newc.unpack(initrd).keys()
    assert plan.agent == 2


def test_a_pack_needs_the_modules_that_mount_it(tmp_path):
    with pytest.raises(BadInput, match="lacks CONFIG_SQUASHFS"):
        built(tmp_path, 'debian = ["libstdc++6"]', BLK_DEV_LOOP="y", SQUASHFS="m", SQUASHFS_ZLIB="y")


def test_what_is_hopeless_is_refused_before_any_kernel_is_compiled(tmp_path, monkeypatch):
    monkeypatch.setattr(resolve, "obtain", lambda _: pytest.fail("it came to the kernels"))
    (tmp_path / "run").write_text("#!/bin/bash\n")
    (tmp_path / "run").chmod(0o755)
    with pytest.raises(BadInput, match="its interpreter /bin/bash is missing"):
        built(tmp_path, 'files = ["run"]\nsetup = "run"')
    (tmp_path / "other").write_bytes(bzimage("6.2.0 (a@b) #1", b"CONFIG_PRINTK=y\n"))
    rest = '[kernels.other]\nbinary = "other"\n[kernels.compiled]\nsource = "debian:linux-source-6.1"'
    with pytest.raises(BadInput, match="other cannot run a sweep"):
        built(tmp_path, rest)


def test_cells_that_share_a_kernel_cost_no_further_reading(tmp_path, monkeypatch):
    built(tmp_path)
    calls = []

    def count(owner, name):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(name) or real(*a, **k))

    for owner, name in ((cache, "file_digest"), (build.Disk, "add"), (process, "run")):
        count(owner, name)
    built(tmp_path)
    one, calls[:] = sorted(calls), []
    plan = built(tmp_path, "".join(f'[variants.v{n}]\ncmdline = "x={n}"\n' for n in range(20)))
    assert sorted(calls) == one
    assert [cell.parameters for cell in plan.cells] == [(f"x={n}",) for n in range(20)]
    assert all(f" x={n} " in cell.boot.cmdline for n, cell in enumerate(plan.cells))
