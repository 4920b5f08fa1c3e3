"""A minimal Debian with systemd, apt and GRUB on a disk image, which runs a test's script at every boot.

disk = make_guest(tmp_path / "debian.img", "uname -r; poweroff")
with harness.boot(disk) as machine:
    machine.wait_until_off()
"""

import shutil
import tempfile
from pathlib import Path

from kmatrix.host import cache, debian, process
from tests.files import write_files

_GRUB = Path("/usr/lib/grub/i386-pc")
BASE = ("systemd-sysv", "udev", "initramfs-tools", "grub-pc", "zstd")
_UUID = "6b6d6174-7269-7800-0000-000000000001"
PARAMETERS = "console=ttyS0 quiet fsck.mode=skip systemd.show_status=no"
# For a guest whose own mitigations do not matter. Under emulation, page-table isolation empties the TLB at
# every system call, and a busy machine outlasts systemd's patience.
QUICK = "mitigations=off cryptomgr.notests init_on_alloc=0 systemd.default_timeout_start_sec=900"
_START = 1 << 20

# They are there before the packages are installed, since the kernel's package reads them.
SETTINGS = {
    "etc/fstab": f"UUID={_UUID} / ext4 defaults 0 0\n",
    "etc/initramfs-tools/conf.d/resume": "RESUME=none\n",
    "etc/default/grub.d/serial.cfg": (
        f'GRUB_TIMEOUT=0\nGRUB_TERMINAL=console\nGRUB_CMDLINE_LINUX="{PARAMETERS}"\n'
    ),
}
TRIMMED = {
    "etc/initramfs-tools/conf.d/small": "MODULES=list\nCOMPRESSLEVEL=1\n",
    "etc/initramfs-tools/modules": "virtio_pci\nvirtio_blk\next4\n",
}
_NEEDLESS = (
    *("ldconfig.service", "systemd-journal-catalog-update.service", "systemd-sysusers.service"),
    *("e2scrub_reap.service", "getty@tty1.service", "getty-static.service", "timers.target"),
)
_UNIT = """\
[Unit]
After=basic.target
[Service]
ExecStart=/bin/sh /root/script
StandardOutput=tty
TTYPath=/dev/ttyS0
"""
# Until the guest runs update-grub.
_FIRST_MENU = f"linux /vmlinuz root=UUID={_UUID} ro {PARAMETERS} {{}}\ninitrd /initrd.img\nboot\n"


def make_guest(
    disk,
    script,
    files=None,
    packages=(),
    kernel="linux-image-cloud-amd64",
    megabytes=2048,
    trimmed=True,
    without=(),
    parameters="",
    settings=None,
):
    """A BIOS-bootable disk for virtio, with one ext4 partition.

    `script` runs as root with its output on the serial port. `files` maps a path in the guest to a file or
    folder to copy there. The guest has no network, so it has to get further `packages` here. Unless
    it is `trimmed`, its initramfs is Debian's usual one. Files that match a pattern in `without`
    are not installed. `parameters` are added to its kernel's, and `settings` to `SETTINGS`.
    """
    with tempfile.TemporaryDirectory(dir=disk.parent) as scratch:
        root = Path(scratch, "root")
        settings = SETTINGS | (TRIMMED if trimmed else {}) | (settings or {})
        make_root(root, script, files or {}, {*BASE, kernel, *packages}, settings, without)
        write_files(root, {"boot/grub/grub.cfg": _FIRST_MENU.format(parameters)})
        shutil.copytree(_GRUB, root / "boot/grub/i386-pc", dirs_exist_ok=True)
        _make_disk(disk, root, megabytes)
    return disk


def make_root(root, script, files, packages, settings, without=()):
    """The system's files in a new folder, for a guest that lays out its own disks."""
    root.mkdir()
    tarball = _system(sorted(packages), settings, without)
    process.run(["tar", "--extract", "--exclude=./dev/*", "--file", tarball], cwd=root)
    units = root / "etc/systemd/system"
    write_files(root, {"root/script": script})
    write_files(units, {"script.service": _UNIT})
    (units / "multi-user.target.wants/script.service").symlink_to("../script.service")
    (units / "serial-getty@ttyS0.service").symlink_to("/dev/null")  # it would take the port
    for name in _NEEDLESS:
        (units / name).symlink_to("/dev/null")
    for inside, source in files.items():
        target = root / inside.lstrip("/")
        target.parent.mkdir(parents=True, exist_ok=True)
        process.run(["cp", "--recursive", "--sparse=always", source, target])


def make_file_system(folder, file, megabytes, *options, kind="ext4", offset=0):
    features = "^orphan_file,^metadata_csum_seed"  # which older kernels and GRUBs do not know
    options = ["-qF", "-t", kind, "-O", features, "-E", f"offset={offset}", "-d", folder, *options]
    process.run(["mke2fs", *options, file, f"{megabytes}M"])


def install_grub(disk, prefix, *modules):
    """For BIOS. `prefix` is the folder with its menu and modules."""
    core = disk.with_suffix(".core")
    options = ["--format=i386-pc", f"--prefix={prefix}", f"--output={core}"]
    process.run(["grub-mkimage", *options, "biosdisk", "part_msdos", "ext2", *modules])
    with disk.open("r+b") as file:
        file.write((_GRUB / "boot.img").read_bytes()[:440])
        file.seek(512)
        file.write(core.read_bytes())


def _system(packages, settings, without):
    def install(entry):
        write_files(entry / "settings", settings)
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


def _make_disk(disk, root, megabytes):
    with disk.open("wb") as file:
        file.truncate(_START + (megabytes << 20))
    process.run(["sfdisk", "--quiet", disk], feed=f"start={_START // 512}, type=83, bootable\n".encode())
    make_file_system(root, disk, megabytes, "-U", _UUID, offset=_START)
    install_grub(disk, "(,msdos1)/boot/grub")
