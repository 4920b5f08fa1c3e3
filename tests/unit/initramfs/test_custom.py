import hashlib
import os
import py_compile
import stat
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmatrix.host.errors import BadInput
from kmatrix.initramfs import contract, custom, newc
from kmatrix.initramfs.custom import custom_rootfs
from tests.unit.initramfs.small_rootfs import FOLDER, gnu_cpio, link, small_rootfs, text, write_folder

AGENT = "/usr/lib/kmatrix/kmatrix"


@pytest.fixture
def take(tmp_path, own_cache):
    def take(archive):
        (tmp_path / "my root.cpio").write_bytes(archive)
        return custom_rootfs(tmp_path / "my root.cpio")

    return take


def through(command, data):
    return subprocess.run(command.split(), input=data, capture_output=True, check=True).stdout


@pytest.mark.parametrize(
    "packer", ["cat", "gzip", "bzip2", "xz", "xz -Flzma", "lz4", "lz4 -l", "lzop", "zstd"]
)
def test_any_compression_gives_the_same_archive(take, packer):
    plain = newc.pack(small_rootfs())
    assert take(through(packer, plain)).cpio.read_bytes() == plain


def test_the_origin_names_the_system_and_the_file(take):
    archive = newc.pack(small_rootfs())
    assert take(archive).origin["name"] == "my root.cpio"
    release = {
        "/etc/os-release": link("../usr/lib/os-release"),
        "/usr/lib/os-release": text(b'NAME=Buildroot\nPRETTY_NAME="Buildroot 2025.02.16"\n'),
    }
    archive = newc.pack(small_rootfs() | release)
    assert list(take(archive).origin.items()) == [
        ("name", "Buildroot 2025.02.16"),
        ("file", "my root.cpio"),
        ("sha256", hashlib.sha256(archive).hexdigest()),
    ]


def test_what_is_missing_is_named(take):
    files = small_rootfs()
    del files["/sbin/kexec"], files["/dev/console"]
    with pytest.raises(BadInput, match=r"my root.cpio:\n  programs are missing: kexec\n  .*/dev/console"):
        take(newc.pack(files))


@pytest.mark.parametrize(("kind", "find"), [("newc", ()), ("crc", ()), ("newc", ("-depth",))])
def test_archives_of_gnu_cpio_come_out_as_they_went_in(take, tmp_path, kind, find):
    files = small_rootfs()
    top = write_folder(files, tmp_path / "top")
    (top / "bin/cat").unlink()
    for name in ("bin/cat", "sbin/käse und brot"):
        os.link(top / "bin/busybox", top / name)
    cpio = take(gnu_cpio(top, kind=kind, find=find) + newc.pack(contract.DEVICE_NODES)).cpio

    # Like the kernel, cpio without -d does not make folders by itself.
    (out := tmp_path / "out").mkdir()
    subprocess.run(["cpio", "-i", "-f", "dev/console"], input=cpio.read_bytes(), cwd=out, check=True)
    subprocess.run(["diff", "-r", "--no-dereference", top, out], check=True)
    assert (out / "bin/cat").stat().st_nlink == 3
    assert (out / "bin/cat").stat().st_mode == stat.S_IFREG | 0o755
    assert cpio.read_bytes().count(b"BusyBox v") == 1


def test_a_later_archive_lands_where_the_kernel_would_put_it():
    first = newc.pack({"/usr": FOLDER, "/usr/bin": FOLDER, "/bin": link("usr/bin"), "/usr/bin/a": text()})
    files = newc.unpack(first + bytes(512) + newc.pack({"/bin/a": text(b"new"), "/opt/b": text()}))
    assert (files["/usr/bin/a"].data, files["/opt"]) == (b"new", FOLDER)


def test_no_file_of_another_agent_gets_into_the_image(take, tmp_path):
    def bytecode(mode):
        (source := tmp_path / "main.py").write_text("stale = True")
        py_compile.compile(
            source, tmp_path / "main.pyc", invalidation_mode=py_compile.PycInvalidationMode[mode]
        )
        return text((tmp_path / "main.pyc").read_bytes())

    stale = {
        f"{AGENT}/agent/gone.py": text(),
        f"{AGENT}/agent/main/__init__.py": text(),
        f"{AGENT}/agent/main.pyc": bytecode("CHECKED_HASH"),
        f"{AGENT}/agent/__pycache__/main.cpython-312.pyc": bytecode("UNCHECKED_HASH"),
        f"{AGENT}/agent/__pycache__/sweep.cpython-312.pyc": bytecode("TIMESTAMP"),
        "/usr/lib/kmatrix/json.py": text(),
        "/etc/kmatrix/image.json": text(),
        "/workloads/syscall/old": text(),
    }
    kept = {
        f"{AGENT}/agent/__pycache__/verify.cpython-312.pyc": bytecode("CHECKED_HASH"),
        "/workloads/mine/program": text(),
    }
    files = newc.unpack(take(newc.pack(small_rootfs() | stale | kept)).cpio.read_bytes())
    assert {path for path in stale | kept if path in files} == set(kept)
    assert f"{AGENT}/agent/__pycache__" in files


WHOLE = newc.pack(small_rootfs())


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda _: b"", "is empty"),
        (lambda top: through(f"tar -cz -C {top} .", b""), "does not start as a cpio archive"),
        (lambda top: gnu_cpio(top, kind="odc"), "of the newc kind"),
        (lambda _: WHOLE[: WHOLE.index(b"BusyBox")], "cut short"),
        (lambda _: WHOLE[: WHOLE.rindex(b"070701")], "cut short"),
        (lambda _: through("gzip", WHOLE)[:-4], "gzip finds it damaged"),
        (lambda _: through("bzip2", WHOLE)[:-40], "bzip2 finds it damaged"),
        (lambda _: WHOLE + through("gzip", WHOLE), "no plain archive follows"),
    ],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(take, tmp_path, make, cause):
    with pytest.raises(BadInput, match=cause):
        take(make(write_folder(small_rootfs(), tmp_path / "top")))


def test_a_folder_or_nothing_is_refused(tmp_path):
    with pytest.raises(BadInput, match="is not a file"):
        custom_rootfs(tmp_path)
    with pytest.raises(BadInput, match="does not exist"):
        custom_rootfs(tmp_path / "rootfs.cpio")


def test_the_size_is_limited(take, monkeypatch):
    monkeypatch.setattr(custom, "MOST_BYTES", 1_000_000)
    with pytest.raises(BadInput, match=r"unpacks to more than 1\.0 MB"):
        take(through("zstd", WHOLE + bytes(5_000_000)))


@settings(max_examples=150)
@given(
    st.integers(0, len(WHOLE) - 1), st.sampled_from([b"0", b"f", b"ffffffff", b"/", b"../", b"\0", b"\xff"])
)
def test_damage_gives_a_cause_or_files_that_can_be_packed_again(at, noise):
    try:
        files = newc.unpack(WHOLE[:at] + noise + WHOLE[at + len(noise) :])
    except ValueError as error:
        assert "cut short" in str(error) or "follows its end" in str(error)
    else:
        contract.breaches(files)
        assert newc.unpack(newc.pack(files)).keys() >= files.keys()
