from dataclasses import replace

from kmatrix.formats.blob import Blob
from kmatrix.formats.codec import encode
from kmatrix.image.resolve import resolve
from tests.unit.image.test_requirements import built, matrix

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
