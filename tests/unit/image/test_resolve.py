from dataclasses import replace

import pytest

from kmatrix.formats.blob import Blob
from kmatrix.formats.encoding.codec import encode
from kmatrix.host.errors import BadInput
from kmatrix.image.resolve import resolve
from kmatrix.packs.prepare import gather
from tests.unit.image.test_requirements import built, matrix
from tests.unit.kernels.workshop import make_tree

VARIANTS = "[variants.default]\n[variants.off]\npti = false\nsysctl = { vm.swappiness = 1 }\n"


def test_a_plan_is_made_with_no_image(tmp_path):
    given = matrix(tmp_path, VARIANTS)
    before = set(tmp_path.iterdir())
    resolved = resolve(given)
    assert set(tmp_path.iterdir()) == before
    default, off = resolved.plan.cells
    assert (default.parameters, off.parameters, off.sysctls) == ((), ("nopti",), {"vm.swappiness": "1"})
    assert off.info.release == resolved.kernels["k/off"].release == "6.1.0"
    assert (off.boot.kernel, off.boot.initrd) == (Blob(0, 0), ())


def test_an_image_adds_only_its_offsets_and_its_root_file_system(tmp_path):
    def unplaced(boot):
        assert boot.kernel.size and boot.initrd
        return replace(boot, kernel=Blob(0, 0), initrd=())

    stored, plan = built(tmp_path, VARIANTS), resolve(matrix(tmp_path, VARIANTS)).plan
    cells = tuple(replace(cell, boot=unplaced(cell.boot)) for cell in stored.cells)
    stored = replace(stored, cells=cells, launcher=unplaced(stored.launcher), rootfs={})
    assert encode(stored).replace(stored.id.encode(), plan.id.encode()) == encode(plan)


@pytest.mark.parametrize(
    ("compression", "off", "cause"),
    [
        ("ZLIB", ("", "_ZLIB", "_LZ4"), r"w cannot run on c/default, which lacks CONFIG_SQUASHFS$"),
        ("XZ", (), r"suits every kernel: k \(6.1.0\) reads xz; c/default reads lz4, gzip"),
    ],
)
def test_a_pack_that_a_kernel_could_not_mount_is_refused_before_the_compile(
    tmp_path, monkeypatch, capsys, compression, off, cause
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("kmatrix.image.resolve.gather", lambda spec: replace(gather(spec), root=tmp_path))
    make_tree(tmp_path / "linux")
    lines = [f"CONFIG_SQUASHFS{name}=n" for name in off]
    compiled = f'[kernels.c]\nsource = "linux"\nconfig = "qemu"\nkconfig = {lines}\n'
    with pytest.raises(BadInput, match=cause):
        resolve(
            matrix(tmp_path, compiled, BLK_DEV_LOOP="y", SQUASHFS="y", **{f"SQUASHFS_{compression}": "y"})
        )
    assert "Compiling" not in capsys.readouterr().err
