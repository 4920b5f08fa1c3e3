import pytest

from kmatrix.host.errors import BadInput
from kmatrix.plan.kernel_spec import DebianPackage, Git, KernelOrg, KernelTable, kernel_spec


@pytest.mark.parametrize(
    ("text", "source"),
    [
        ("debian:linux-source-6.12", DebianPackage("", "linux-source-6.12")),
        ("debian:trixie-backports/linux-source-7.3", DebianPackage("trixie-backports", "linux-source-7.3")),
        ("kernel.org:6.12.60", KernelOrg("6.12.60")),
        ("kernel.org:v6.12.0", KernelOrg("6.12")),
        ("git:https://example.org/linux.git#v6.12", Git("https://example.org/linux.git", "v6.12")),
        ("git://example.org/linux.git", Git("git://example.org/linux.git", "HEAD")),
        ("git:me@example.org:linux#topic/pti", Git("me@example.org:linux", "topic/pti")),
    ],
)
def test_sources(tmp_path, text, source):
    assert kernel_spec("k", KernelTable(source=text), tmp_path).source == source


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({}, "exactly one of source and binary"),
        ({"source": ".", "binary": "host"}, "exactly one of source and binary"),
        ({"binary": "host", "kconfig": ["CONFIG_A=y"]}, "kernels.k.kconfig: a ready-made kernel"),
        ({"binary": "host", "modules": "."}, "only with a bare bzImage"),
        ({"source": "ubuntu:linux"}, "not understood"),
        ({"source": "git:--upload-pack=x"}, "not understood"),
        ({"source": "kernel.org:6.13-rc1"}, "release candidates"),
        ({"source": ".", "config": "qmeu"}, "kernels.k.config"),
        ({"source": ".", "kconfig": ["HZ=1000"]}, "not a Kconfig line"),
        ({"source": ".", "patches": ["missing.patch"]}, "does not exist"),
        ({"source": ".", "toolchain": {"make": {"O": "/tmp"}}}, "set by kmatrix"),
        ({"source": ".", "toolchain": {"make": {"CC": "clang"}}}, "key of its own"),
        ({"source": ".", "toolchain": {"compiler": "ccache gcc"}}, "more than one program"),
        ({"source": ".", "toolchain": {"wrapper": "ccache gcc-12"}}, "leave out gcc-12"),
        ({"source": ".", "toolchain": {"wrapper": "./farm"}}, "is a relative path"),
    ],
)
def test_refusals(tmp_path, table, message):
    with pytest.raises(BadInput, match=message):
        kernel_spec("k", KernelTable.model_validate(table), tmp_path)
