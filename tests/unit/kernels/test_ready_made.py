import subprocess

import pytest

from kmatrix.host.errors import BadInput
from kmatrix.kernels.config import read_config
from kmatrix.kernels.ready_made import ready_made, running_kernel
from kmatrix.plan.kernel_spec import KernelTable, kernel_spec
from tests.unit.kernels.fake_linux.scripts.kbuild import bzimage, deb, write

RELEASE = "4.15.0-20-generic"
VERSION = "#21-Ubuntu SMP Tue Apr 24 06:16:15 UTC 2018"
IMAGE = bzimage(f"{RELEASE} (buildd@builder) {VERSION}", b"CONFIG_EMBEDDED_COPY=y\nCONFIG_EXT4_FS=m\n")


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    source = f'const char m[] __attribute__((section(".modinfo"))) = "vermagic={RELEASE} SMP";'
    path = tmp_path_factory.mktemp("module") / "a.ko"
    subprocess.run(["gcc", "-xc", "-c", "-", "-o", path], input=source.encode(), check=True)
    return path.read_bytes()


def load(folder, binary, **table):
    return ready_made(kernel_spec("k", KernelTable(binary=binary, **table), folder))


def package(folder, name, files):
    deb(folder / f"{name}.deb", f"linux-{name}", "1", files)
    return f"{name}.deb"


def test_ubuntus_split_packages(tmp_path, module, capsys):
    image = package(tmp_path, "image", {f"boot/vmlinuz-{RELEASE}": IMAGE})
    files = {f"lib/modules/{RELEASE}/kernel/a.ko": module, f"boot/config-{RELEASE}": b"CONFIG_PACKAGED=m\n"}
    modules = package(tmp_path, "modules", files)
    extra = package(tmp_path, "extra", {f"usr/lib/modules/{RELEASE}/kernel/b.ko": module})
    kernel = load(tmp_path, [modules, image, extra])
    assert (kernel.release, kernel.version, kernel.image.read_bytes()) == (RELEASE, VERSION, IMAGE)
    assert read_config(kernel.config) == {"PACKAGED": "m"}
    assert sorted((kernel.modules / "modules.dep").read_text().split()) == ["kernel/a.ko:", "kernel/b.ko:"]
    assert "warning" not in capsys.readouterr().err
    assert load(tmp_path, image).modules is None
    assert "comes without its modules" in capsys.readouterr().err


def test_packages_that_make_no_kernel_are_refused(tmp_path, module):
    image = package(tmp_path, "image", {f"boot/vmlinuz-{RELEASE}": IMAGE})
    other = package(tmp_path, "modules", {"lib/modules/5.4.0/kernel/a.ko": module})
    (tmp_path / "page.deb").write_text("<html>")
    for binary, cause in [
        (other, "hold 0 kernels"),
        ([image, other], "are for 5.4.0"),
        ("page.deb", "unpacked"),
    ]:
        with pytest.raises(BadInput, match=f"kernels.k: .*{cause}"):
            load(tmp_path, binary)


def test_a_bare_image_gives_its_embedded_configuration(tmp_path, module):
    write(tmp_path / "bzImage", IMAGE)
    write(tmp_path / f"root/lib/modules/{RELEASE}/kernel/a.ko", module)
    for folder in ("root", f"root/lib/modules/{RELEASE}"):
        kernel = load(tmp_path, "bzImage", modules=folder)
        assert read_config(kernel.config)["EMBEDDED_COPY"] == "y"
        assert "a.ko" in (kernel.modules / "modules.dep").read_text()
    assert not list(tmp_path.glob("root/**/modules.dep"))
    write(tmp_path / "newer", bzimage("6.1.0 (a@b) #1", b""))
    with pytest.raises(BadInput, match=f"are for {RELEASE}, the kernel is 6.1.0"):
        load(tmp_path, "newer", modules=f"root/lib/modules/{RELEASE}")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not a bzImage"),
        (b"\x7fELF" + bytes(4096), "not a bzImage"),
        (IMAGE[:-1], "cut short"),
        (IMAGE[:0x236] + b"\0" + IMAGE[0x237:], "32-bit"),
    ],
    ids=["empty", "vmlinux", "short", "32-bit"],
)
def test_what_is_no_kernel_is_refused(tmp_path, content, cause):
    write(tmp_path / "bzImage", content)
    with pytest.raises(BadInput, match=cause):
        load(tmp_path, "bzImage")


def test_the_running_kernel(tmp_path, module):
    write(tmp_path / "proc/sys/kernel/osrelease", f"{RELEASE}\n".encode())
    write(tmp_path / "proc/sys/kernel/version", f"{VERSION}\n".encode())
    write(tmp_path / "proc/cmdline", b'root=/dev/sda1 nosmt acpi_osi="Windows 2015"\n')
    with pytest.raises(BadInput, match="is not at"):
        running_kernel(tmp_path)

    write(tmp_path / f"boot/vmlinuz-{RELEASE}", IMAGE)
    write(tmp_path / f"boot/config-{RELEASE}", b"CONFIG_FROM_BOOT=y\n")
    write(tmp_path / f"lib/modules/{RELEASE}/kernel/a.ko", module)
    (tmp_path / f"lib/modules/{RELEASE}/build").symlink_to(tmp_path / "boot")
    kernel = running_kernel(tmp_path)
    assert kernel.cmdline == ("root=/dev/sda1", "nosmt", 'acpi_osi="Windows 2015"')
    assert read_config(kernel.config) == {"FROM_BOOT": "y"}
    assert (kernel.modules / "kernel/a.ko").exists() and not (kernel.modules / "build").exists()

    write(tmp_path / "proc/sys/kernel/version", b"#20-Ubuntu\n")
    with pytest.raises(BadInput, match="is running"):
        running_kernel(tmp_path)
