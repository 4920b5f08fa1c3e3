import struct

import pytest

from kmatrix.bisect.code import code_digest
from kmatrix.kernels.kernel import Kernel
from tests.unit.kernels.fake_linux.scripts.kbuild import bzimage


def digest(folder, number, code=b"code", module=b"module"):
    """As in a real kernel, the version is in the code, and so is a hash of that."""
    version, modules = f"#1-{number:016x} SMP 2000-01-01", folder / "modules"
    note = struct.pack("<III4s20s", 4, 20, 3, b"GNU", bytes([number]) * 20)
    (folder / "bzImage").write_bytes(bzimage(f"6.12.0 (a@b) {version}", b"", note + version.encode() + code))
    (modules / "kernel").mkdir(parents=True, exist_ok=True)
    (modules / "kernel/a.ko").write_bytes(note + module)
    return code_digest(Kernel(folder / "bzImage", "6.12.0", version, modules=modules))


def test_the_version_and_the_build_id_are_no_code(tmp_path):
    assert digest(tmp_path, 1) == digest(tmp_path, 10)


@pytest.mark.parametrize("part", ["code", "module"])
def test_a_change_in_the_kernel_or_in_a_module_is(tmp_path, part):
    assert digest(tmp_path, 1) != digest(tmp_path, 1, **{part: b"other"})
