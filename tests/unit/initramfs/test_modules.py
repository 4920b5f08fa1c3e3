import pytest

from kmatrix.host import process
from kmatrix.host.errors import BadInput
from kmatrix.initramfs.modules import uncompressed


@pytest.mark.parametrize(("program", "suffix"), [("xz", "xz"), ("gzip", "gz"), ("zstd", "zst")])
def test_a_module_that_is_cut_short_is_named(tmp_path, program, suffix):
    module, content = tmp_path / f"loop.ko.{suffix}", bytes(range(256))
    module.write_bytes(whole := process.run([program, "-c"], feed=content).stdout)
    assert uncompressed(module) == content
    module.write_bytes(whole[:-20])
    with pytest.raises(BadInput, match=f"{module.name} is damaged"):
        uncompressed(module)
