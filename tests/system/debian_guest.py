"""A minimal Debian with systemd, apt and GRUB on a disk image, which runs a test's script at every boot.

disk = make_guest(tmp_path / "debian.img", "uname -r; poweroff")
with harness.boot(disk) as machine:
    machine.wait_until_off()
"""

import shutil
import tempfile
from pathlib import Path

from kmatrix.host import cache, debian, process

_GRUB = Path("/usr/lib/grub/i386-pc")
_PACKAGES = ("systemd-sysv", "udev", "initramfs-tools", "grub-pc", "zstd")
_UUID = "6b6d6174-7269-7800-0000-000000000001"
_PARAMETERS = "console=ttyS0 quiet fsck.mode=skip systemd.show_status=no"
_START = 1 << 20

# They are there before the packages are installed, since the kernel's package reads them.
_SETTINGS = {
    "etc/fstab": f"UUID={_UUID} / ext4 defaults 0 0\n",
    "etc/initramfs-tools/conf.d/resume": "RESUME=none\n",
    "etc/default/grub.d/serial.cfg": (
        f'GRUB_TIMEOUT=0\nGRUB_TERMINAL=console\nGRUB_CMDLINE_LINUX="{_PARAMETERS}"\n'
    ),
}
_TRIMMED = {
    "etc/initramfs-tools/conf.d/small": "MODULES=list\nCOMPRESSLEVEL=1\n",
    "etc/initramfs-tools/modules": "virtio_pci\nvirtio_blk\next4\n",
}
_UNIT = """\
[Unit]
After=basic.target
[Service]
ExecStart=/bin/sh /root/script
StandardOutput=tty
TTYPath=/dev/ttyS0
"""
# Until the guest runs update-grub.
_FIRST_MENU = f"linux /vmlinuz root=UUID={_UUID} ro {_PARAMETERS}\ninitrd /initrd.img\nboot\n"


def make_guest(
    disk,
    script,
    files=None,
    packages=(),
    kernel="linux-image-cloud-amd64",
    megabytes=2048,
    trimmed=True,
    without=(),
):
    """A BIOS-bootable disk for virtio, with one ext4 partition.

    `script` runs as root with its output on the serial port. `files` maps a path in the guest to a file or
    folder to copy there. The guest has no network, so it has to get further `packages` here. Unless
    it is `trimmed`, its initramfs is Debian's usual one. Files that match a pattern in `without`
    are not installed.
    """
    with tempfile.TemporaryDirectory(dir=disk.parent) as scratch:
        root = Path(scratch, "root")
        root.mkdir()
        settings = _SETTINGS | (_TRIMMED if trimmed else {})
        tarball = _system(sorted({*_PACKAGES, kernel, *packages}), settings, without)
        process.run(["tar", "--extract", "--exclude=./dev/*", "--file", tarball], cwd=root)
        units = root / "etc/systemd/system"
        _write(root, {"root/script": script, "boot/grub/grub.cfg": _FIRST_MENU})
        _write(units, {"script.service": _UNIT})
        (units / "multi-user.target.wants/script.service").symlink_to("../script.service")
        (units / "serial-getty@ttyS0.service").symlink_to("/dev/null")  # it would take the port
        for inside, source in (files or {}).items():
            target = root / inside.lstrip("/")
            target.parent.mkdir(parents=True, exist_ok=True)
            process.run(["cp", "--recursive", "--sparse=always", source, target])
        shutil.copytree(_GRUB, root / "boot/grub/i386-pc", dirs_exist_ok=True)
        _make_disk(disk, root, megabytes)
    return disk


def _system(packages, settings, without):
    def install(entry):
        _write(entry / "settings", settings)
        options = [
            *("--variant=apt", "--architectures=amd64", f"--include={','.join(packages)}"),
            *(f"--keyring={debian.KEYRING}", "--setup-hook=sync-in settings /"),
            *(f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in ("doc", "locale", "man")),
            *(f"--dpkgopt=path-exclude={pattern}" for pattern in without),
        ]
        target = [debian.DEFAULT_SUITE, "root.tar", debian.mirrors()[0]]
        process.run(["mmdebstrap", *options, *target], cwd=entry)

    manifest = {"name": "Debian guest", "packages": packages, "settings": settings}
    manifest |= {"without": list(without)} if without else {}
    return cache.cached("guests", manifest, install) / "root.tar"


def _write(root, texts):
    for name, text in texts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def _make_disk(disk, root, megabytes):
    with disk.open("wb") as file:
        file.truncate(_START + (megabytes << 20))
    process.run(["sfdisk", "--quiet", disk], feed=f"start={_START // 512}, type=83, bootable\n".encode())
    features = "^orphan_file,^metadata_csum_seed"  # which older kernels and GRUBs do not know
    options = ["-q", "-t", "ext4", "-O", features, "-U", _UUID, "-E", f"offset={_START}", "-d", root]
    process.run(["mke2fs", *options, disk, f"{megabytes}M"])
    core = root.with_name("core.img")
    options = ["--format=i386-pc", "--prefix=(,msdos1)/boot/grub", f"--output={core}"]
    process.run(["grub-mkimage", *options, "biosdisk", "part_msdos", "ext2"])
    with disk.open("r+b") as file:
        file.write((_GRUB / "boot.img").read_bytes()[:440])
        file.seek(512)
        file.write(core.read_bytes())
