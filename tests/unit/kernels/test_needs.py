"""What is refused before the first compile."""

import pytest

from kmatrix.host.errors import BadInput
from kmatrix.kernels.obtain import obtain
from kmatrix.plan.load import load_matrix
from tests.unit.kernels.fake_linux.scripts.kbuild import bzimage, write

MAKEFILE = """\
obj-$(CONFIG_SND_PCM) += snd-pcm.o
snd-pcm-y := pcm_lib.o
obj-$(CONFIG_SND_HDA)\t+= codecs/ \\
\tsnd-hda-intel.o
obj-$(CONFIG_VIRTIO_BLK) += virtio_blk.o
"""
MOUNTS = "BLK_DEV_LOOP SQUASHFS"


@pytest.fixture
def attempt(shop):
    """A compiled kernel beside a ready-made one with these options."""

    def run(tables, options=f"{MOUNTS} SQUASHFS_ZLIB"):
        config = "".join(f"CONFIG_{option}=y\n" for option in options.split())
        write(shop.folder / "bzImage", bzimage("6.1.0 (a@b) #1", config.encode()))
        write(shop.folder / "modules/modules.builtin", b"kernel/drivers/ready-made.ko\n")
        write(shop.tree / "sound/Makefile", MAKEFILE.encode())
        path = shop.matrix(
            'kconfig = ["CONFIG_SND_PCM=m"]', '[kernels.r]\nbinary = "bzImage"\nmodules = "modules"'
        )
        text = path.read_text().replace('["syscall"]', '["w"]\nlauncher = "r"')
        path.write_text(f'{text}[workload.w]\ncommand = "true"\n{tables}\n')
        return obtain(load_matrix(path))

    return run


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("snd_pmc", "Did you mean snd_pcm?"),
        ("redy_made", "Did you mean ready_made?"),
        ("snd-hda-intel", "CONFIG_SND_HDA=m"),
        ("pcm_lib", ""),
    ],
)
def test_a_module_that_no_kernel_will_have(attempt, capsys, name, hint):
    with pytest.raises(BadInput, match=f"no kernel has a module {name}") as caught:
        attempt(f'[machine]\nmodules = ["{name}"]')
    assert hint in caught.value.hint and "Compiling" not in capsys.readouterr().err


def test_a_module_may_be_any_kernels_or_built_in(attempt):
    assert len(attempt('[machine]\nmodules = ["snd-pcm", "virtio_blk", "ready_made"]')) == 2


@pytest.mark.parametrize(
    ("table", "options", "lacks"),
    [
        ('debian = ["jq"]', "BLK_DEV_LOOP", "CONFIG_SQUASHFS$"),
        ('python = ["numpy"]', MOUNTS, "CONFIG_SQUASHFS_ZLIB or "),
        ('storage = "disk"', f"{MOUNTS} SQUASHFS_LZO", "CONFIG_EXT4_FS$"),
        ('files = ["data"]', "SQUASHFS SQUASHFS_ZSTD", "CONFIG_BLK_DEV_LOOP$"),
    ],
)
def test_a_pack_that_a_kernel_cannot_mount(attempt, shop, capsys, table, options, lacks):
    write(shop.folder / "data/large", bytes(2_000_000))
    with pytest.raises(BadInput, match=rf"workload w cannot run on r \(6.1.0\), which lacks {lacks}"):
        attempt(table, options)
    assert "Compiling" not in capsys.readouterr().err


def test_a_compiled_kernel_without_squashfs(attempt, shop, capsys):
    off = [f"CONFIG_SQUASHFS{name}=n" for name in ("", "_ZLIB", "_LZ4")]
    with pytest.raises(BadInput, match=r"cannot run on k/v, which lacks CONFIG_SQUASHFS$"):
        attempt(f'debian = ["jq"]\n[variants.v]\nkconfig = {off}\nkernels = ["k"]\n[variants.plain]')
    assert "Compiling" not in capsys.readouterr().err


def test_any_compression_will_do_that_all_kernels_have(attempt, shop, capsys):
    with pytest.raises(BadInput, match="no compression of a pack suits every kernel"):
        attempt('debian = ["jq"]', f"{MOUNTS} SQUASHFS_XZ")
    assert "Compiling" not in capsys.readouterr().err
    alone = '[variants.a]\nkernels = ["r"]\n[variants.b]\nkernels = ["k"]\nkconfig = ["CONFIG_SQUASHFS_XZ=y"]'
    with (shop.tree / "fragments/Kconfig").open("a") as file:
        file.write('config SQUASHFS_XZ\n\tbool "xz"\n')
    assert list(attempt(f'debian = ["jq"]\n{alone}', f"{MOUNTS} SQUASHFS_XZ")) == ["k/b", "r/a"]


def test_without_a_pack_no_squashfs_is_needed(attempt):
    assert list(attempt("", "PRINTK")) == ["k/default", "r/default"]
