"""What `build --secure-boot` signs, leaves alone and refuses. These images are never booted."""

import base64
import lzma
import sys
from pathlib import Path

import pytest

from kmatrix.cli.main import main
from kmatrix.formats.journal import Journal
from kmatrix.host import cache, process
from kmatrix.host.errors import BadInput
from kmatrix.image.build import build_image
from kmatrix.image.secure.signed import SignedKernels
from kmatrix.initramfs import modules, newc
from kmatrix.kernels import obtain, signing
from kmatrix.kernels.prebuilt.ready_made import ready_made
from kmatrix.plan.load import load_matrix
from kmatrix.targets.qemu.sweep import QemuOptions, command_line
from tests.keys import make_pair, openssl, with_efi_stub
from tests.unit.image.secure.test_keyrings import DEBIAN
from tests.unit.image.test_requirements import ENOUGH
from tests.unit.kernels.fake_linux.scripts.kbuild import bzimage
from tests.unit.plan.matrices import STOCK

COMPILED = '[kernels.lts]\nsource = "debian:linux-source-6.12"\n'


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return make_pair(tmp_path_factory.mktemp("keys"))


@pytest.fixture(scope="module")
def pair(files):
    return signing.read_key_pair(*files)


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    return ready_made(matrix(tmp_path_factory.mktemp("stock"), STOCK).launcher)


def matrix(folder, rest="", image=None, **options):
    """Its kernel `k` is the launcher too, unless `rest` is STOCK."""
    (folder / "vmlinuz").write_bytes(image or with_efi_stub())
    config = ENOUGH | {"RD_GZIP": "n"} | options
    (folder / "config-6.1.0").write_text("".join(f"CONFIG_{k}={v}\n" for k, v in config.items()))
    kernel = "" if rest == STOCK else 'launcher = "k"\n[kernels.k]\nbinary = "vmlinuz"\n'
    head, _, tail = rest.partition("[workload.w]")
    (folder / "m.toml").write_text(f'workloads = ["w"]\n{kernel}{head}\n[workload.w]\ncommand = "true"{tail}')
    return load_matrix(folder / "m.toml")


def built(given, pair=None, secure_boot=True):
    image = given.path.with_name("m.img")
    build_image(given, image, secure_boot=secure_boot, pair=pair)
    with image.open("rb") as file:
        return Journal(file.fileno()).plan, image


def blobs(image, *areas):
    content = image.read_bytes()
    return b"".join(content[area.offset : area.offset + area.size] for area in areas)


def boot_partition(image):
    listing = process.output(["mdir", "-/", "-b", "-i", f"{image}@@1M"]).split()
    return {name.removeprefix("::/") for name in listing if not name.endswith("/")}


def with_modules(folder, stock, contents):
    """Real modules, since depmod reads them, each changed by a function."""
    made = []
    for file, change in contents.items():
        source = stock.modules / modules.available(stock)[Path(file).name.partition(".")[0]][0]
        (path := folder / "modules" / file).parent.mkdir(parents=True, exist_ok=True)
        release = stock.release.encode()
        data = change(modules.uncompressed(source).replace(release, b"6.1.0".ljust(len(release))))
        path.write_bytes(lzma.compress(data) if file.endswith(".xz") else data)
        made.append(data)
    return made


def test_debians_kernels_are_left_alone_and_need_no_enrolment(tmp_path, stock, pair, capsys):
    plan, image = built(matrix(tmp_path, STOCK), pair)
    assert (plan.secure_boot, plan.certificate) == (True, "")
    assert plan.launcher.signer == plan.cells[0].boot.signer == signing.DEBIAN
    assert blobs(image, plan.cells[0].boot.kernel) == stock.image.read_bytes()
    assert "your key was not used" in capsys.readouterr().err
    assert boot_partition(image) == {
        *("EFI/BOOT/BOOTX64.EFI", "EFI/BOOT/grubx64.efi", "EFI/BOOT/mmx64.efi", "EFI/debian/grub.cfg"),
        *("kmatrix/vmlinuz", "kmatrix/initrd", "kmatrix/grub.cfg"),
    }


def test_whatever_shim_would_not_know_needs_a_key(tmp_path, stock, pair):
    def signed_by(name):
        (image := tmp_path / "signed").write_bytes(with_efi_stub())
        signing.sign_kernel(image, image, signing.read_key_pair(*make_pair(tmp_path, name=name)))
        return image.read_bytes()

    damaged = bytearray(stock.image.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    for image, cause in [
        (with_efi_stub(), "k is not signed"),
        (signed_by("Canonical"), "k is signed by Canonical, which Debian's shim does not know"),
        (signed_by(signing.DEBIAN), "k is not as Debian signed it"),
        (bytes(damaged), "k is not as Debian signed it"),
    ]:
        with pytest.raises(BadInput, match=cause) as refusal:
            built(matrix(tmp_path, image=image))
        assert "--sign" in refusal.value.hint
    with pytest.raises(BadInput, match="lacks CONFIG_EFI_STUB"):
        built(matrix(tmp_path, image=bzimage("6.1.0 (a@b) #1", b"")), pair)


def test_a_refusal_comes_before_any_compile(tmp_path, monkeypatch, pair):
    monkeypatch.setattr(obtain, "configured", lambda _: pytest.fail("it came to the sources"))
    with pytest.raises(BadInput, match="lts is compiled here and has no signature"):
        built(matrix(tmp_path, COMPILED))
    with pytest.raises(BadInput, match=r"the launcher could start no cell.*CONFIG_LOAD_UEFI_KEYS=y"):
        built(matrix(tmp_path, COMPILED, **DEBIAN | {"LOAD_UEFI_KEYS": "n"}), pair)

    signed = SignedKernels(matrix(tmp_path), pair, tmp_path)
    strict = {"EFI_STUB": "y", "MODULE_SIG": "y", "MODULE_SIG_FORCE": "y"}
    signed.check_configurations({"a/x": strict, "b/x": strict | {"VIRTIO_BLK": "m", "MODULE_SIG_ALL": "y"}})
    for config, cause in [
        ({}, "a/x cannot be signed"),
        (strict | {"VIRTIO_BLK": "m"}, "none of its modules"),
    ]:
        with pytest.raises(BadInput, match=cause):
            signed.check_configurations({"a/x": config})


def test_modules_are_signed_unless_their_kernel_knows_their_key(tmp_path, stock, pair):
    changes = {
        "kernel/msr.ko.xz": signing.without_module_signature,
        "kernel/loop.ko": bytes,
        "updates/dkms/i6300esb.ko": bytes,
    }
    msr, loop, added = with_modules(tmp_path, stock, changes)
    plan, image = built(matrix(tmp_path, 'modules = "modules"\n', **DEBIAN), pair)
    initrd = newc.unpack(blobs(image, *plan.cells[0].boot.initrd))
    found = {
        Path(name).name.removesuffix(".xz"): lzma.decompress(file.data) if name.endswith(".xz") else file.data
        for name, file in initrd.items()
        if ".ko" in name
    }
    assert found == {
        "msr.ko": signing.sign_module(msr, pair),
        "loop.ko": loop,
        "i6300esb.ko": signing.sign_module(added, pair),
    }
    with pytest.raises(BadInput, match=r"k would load none of its modules.*CONFIG_LOAD_UEFI_KEYS=y"):
        built(matrix(tmp_path, 'modules = "modules"\n', MODULE_SIG="y", MODULE_SIG_FORCE="y"), pair)


def test_no_file_ever_holds_the_private_key(tmp_path, stock, files, pair, monkeypatch):
    """Watches each file that is written, also one that is deleted again, and each program's arguments."""
    with_modules(tmp_path, stock, {"kernel/msr.ko": signing.without_module_signature})
    given = matrix(tmp_path, 'modules = "modules"\n')
    (both := files[0].with_name("both.pem")).write_bytes(files[0].read_bytes() + files[1].read_bytes())
    prime = pair.private.private_numbers().p.to_bytes(128)
    # As in DER, and as in PEM at each of base64's three alignments.
    forms = [prime[:32], *(base64.b64encode(prime[at : at + 21]) for at in range(3))]

    def holds_key(content):
        return any(form.replace(b"\n", b"") in content.replace(b"\n", b"") for form in forms)

    assert holds_key(both.read_bytes())
    assert holds_key(openssl("pkey", "-in", both, "-outform", "DER"))

    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    seen, written, start = {}, set(), process.start

    def look():
        for path in {*written, *scratch.rglob("*")}:
            if path.is_file() and (state := (path, path.stat().st_mtime_ns)) not in seen:
                seen[state] = holds_key(path.read_bytes())

    def watch(event, arguments):
        if watching and event == "open" and isinstance(arguments[0], str | Path) and arguments[2] & 3:
            written.add(Path(arguments[0]))

    def started(arguments, **keywords):
        look()
        assert not holds_key(f"{arguments}{keywords}".replace("\\n", "").encode())
        return start(arguments, **keywords)

    watching = True
    sys.addaudithook(watch)
    monkeypatch.setattr(process, "start", started)
    image = tmp_path / "m.img"
    try:
        assert main(["build", str(given.path), "-o", str(image), "--sign", str(both), str(both)]) == 0
        command_line(image, QemuOptions(cpu="max", firmware="secure"))
    finally:
        watching = False
    written.add(image)
    look()
    assert any(path.is_relative_to(cache.root()) for path, _ in seen)
    assert {path for (path, _), found in seen.items() if found} == set()
    assert pair.der in image.read_bytes()


@pytest.mark.parametrize("form", ["PEM", "DER"])
def test_a_matrix_that_would_copy_the_key_is_refused(tmp_path, files, pair, form):
    (tmp_path / "data/deep").mkdir(parents=True)
    openssl("pkey", "-in", files[0], "-outform", form, "-out", tmp_path / "data/deep/notes")
    for rest, setting in [
        ('[workload.w]\nfiles = ["data"]', "workload.w.files"),
        ('[workload.w]\nimage = "data"', "workload.w.image"),
        ('modules = "data"\n', "kernels.k.modules"),
        ('[kernels.own]\nsource = "data"\n', "kernels.own.source"),
    ]:
        with pytest.raises(BadInput, match=f"{setting} would copy the private key in .*deep/notes"):
            built(matrix(tmp_path, rest), pair)


def test_qemu_enrols_the_images_key_and_refuses_an_image_without_shim(tmp_path, pair):
    secure = QemuOptions(cpu="max", firmware="secure")
    plan, image = built(matrix(tmp_path), pair)
    assert (plan.certificate, plan.launcher.signer, plan.cells[0].boot.signer) == (pair.pem, "owner", "owner")
    (drive,) = (word for word in command_line(image, secure) if word.endswith("snapshot=on"))
    assert pair.der in Path(drive.split(",")[2].removeprefix("file=")).read_bytes()

    plan, image = built(matrix(tmp_path), secure_boot=False)
    assert (plan.secure_boot, plan.cells[0].boot.signer) == (False, "")
    with pytest.raises(BadInput, match="boot loader is not signed"):
        command_line(image, secure)


def test_a_launcher_that_always_demands_signatures_gets_cells_that_the_build_signs(tmp_path, pair):
    options = ("KEXEC_SIG", "KEXEC_SIG_FORCE", "KEXEC_BZIMAGE_VERIFY_SIG", "LOAD_UEFI_KEYS")
    strict = matrix(tmp_path, **dict.fromkeys(options, "y"))
    with pytest.raises(BadInput, match="only signed kernels"):
        built(strict, secure_boot=False)
    plan, _ = built(strict, pair)
    assert plan.cells[0].boot.signer == pair.name
