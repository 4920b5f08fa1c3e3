"""A host on UEFI with Secure Boot and SELinux, on a disk with 4 KiB sectors, that dracut starts and ends.

/dev/vda has an ESP, an ext2 /boot, the root in LUKS, and three empty partitions.
"""

import contextlib
import shutil
import subprocess
import tempfile
import threading

from kmatrix.host import debian, process
from kmatrix.targets.qemu.guest import Guest, attach
from tests.files import write_files
from tests.system import debian_guest
from tests.system.debian_guest import PARAMETERS, QUICK
from tests.system.harness import Machine
from tests.system.launch import disks
from tests.system.launch.server import MEGABYTE, UNUSED, installed, script_of

_PACKAGES = (
    *("systemd-sysv", "udev", "dracut", "zstd", "linux-image-amd64", "python3", "lvm2", "mdadm"),
    *("cryptsetup-bin", "e2fsprogs", "btrfs-progs", "selinux-policy-default", "policycoreutils"),
    *("selinux-utils", "libxencall1", "libxenmisc4.17"),
)
_SETTINGS = {
    "etc/dracut.conf.d/small.conf": (
        'dracutmodules="bash base kernel-modules udev-rules rootfs-block fs-lib dm crypt lvm shutdown"\n'
        'drivers="virtio_pci virtio_blk ext4 crc32c_generic dm_crypt xts ecb aesni_intel"\n'
        'compress="zstd -1"\nearly_microcode=no\ndo_strip=no\n'
    )
}
# The start and size of each partition, in megabytes.
_ESP, BOOT, _ROOT, SPARE, *_OTHERS = (1, 40), (41, 640), (681, 660), (1341, 400), (1741, 200), (1941, 300)
_FSTAB = "LABEL=root / ext4 defaults\n/dev/vda2 /boot ext2 defaults\n"
_PARAMETERS = f"root=LABEL=root ro rd.luks=1 rd.auto rd.info security=selinux {PARAMETERS} {QUICK}"
_PASSPHRASE = "open-sesame"
_SECRET = ("--object", f"secret,id=key,data={_PASSPHRASE}")
# The host's initramfs was made before kexec-tools came. This is what `dracut --force` would make of it,
# which takes minutes in an emulator.
RENEW_INITRAMFS = "cp /root/initrd.img /boot/initrd.img-$(uname -r)"


class SecureHost:
    def __init__(self, folder, boots, files, fuse=""):
        self.folder, self.disk = folder, disks.make_disk(folder / "vda.img", sum(_OTHERS[-1]) + 1)
        # The fuse is the third disk.
        self.others = [disks.make_disk(folder / f"{name}.img", 1) for name in ("vdb", "vdc")]
        disks.put(self.others[1], 0, fuse.encode())
        keys = "".join(f"n\n\n{a * 256}\n+{b}M\n" for a, b in (_ESP, BOOT, _ROOT, SPARE, *_OTHERS))
        process.run(["fdisk", "--sector-size=4096", self.disk], feed=f"g\n{keys}t\n1\nuefi\nw\n".encode())
        root = folder / "root"
        debian_guest.make_root(
            root, script_of(boots), files | installed(folder), _PACKAGES, _SETTINGS, UNUSED
        )
        self._complete(root)
        self._make_esp(root)
        (root / "boot").rename(folder / "boot")
        (root / "boot").mkdir()
        options = {"kind": "ext2", "offset": BOOT[0] * MEGABYTE}
        debian_guest.make_file_system(folder / "boot", self.disk, BOOT[1], "-b4096", **options)
        plain, locked = folder / "root.plain", folder / "root.luks"
        debian_guest.make_file_system(root, plain, _ROOT[1] - 4, "-b4096", "-Lroot")
        # qemu-img times the hash, and gives up on a CPU that gets through SHA-256 within one tick.
        luks = "-okey-secret=key,iter-time=1,hash-alg=sha512"
        process.run(["qemu-img", "convert", *_SECRET, "-Oluks", luks, plain, locked])
        disks.copy(locked, 0, self.disk, _ROOT[0] * MEGABYTE, locked.stat().st_size)
        for path in (plain, locked):
            path.unlink()
        for path in (root, folder / "boot"):
            shutil.rmtree(path)

    def _complete(self, root):
        (root / "etc/fstab").write_text(_FSTAB)
        (root / "etc/selinux/config").write_text("SELINUX=enforcing\nSELINUXTYPE=default\n")
        shutil.copy(self._unpacked("kexec-tools") / "sbin/kexec", root / "usr/sbin")
        inside = ["bwrap", "--bind", root, "/", "--proc", "/proc", "--dev", "/dev", "--unshare-pid"]
        inside += ["--unshare-net", "--cap-drop", "CAP_SYS_MODULE", "--unsetenv", "TMPDIR"]
        process.run([*inside, "dracut", "/root/initrd.img", next(root.glob("lib/modules/*")).name])
        contexts = "/etc/selinux/default/contexts/files/file_contexts"
        process.run([*inside, "setfiles", "-m", "-e", "/proc", "-e", "/dev", contexts, "/"])

    def _unpacked(self, name):
        archive = debian.archive()
        debian.unpack(archive.download(archive.package(name)), self.folder / name)
        return self.folder / name

    def _make_esp(self, root):
        esp, tree = disks.make_disk(self.folder / "esp.img", _ESP[1]), self.folder / "EFI"
        kernel, initrd = (next(root.glob(f"boot/{name}-*")).name for name in ("vmlinuz", "initrd.img"))
        menu = f"set root=hd0,gpt2\nlinux /{kernel} {_PARAMETERS}\ninitrd /{initrd}\nboot\n"
        write_files(tree, {"debian/grub.cfg": menu, "BOOT/grub.cfg": menu})
        for package, file, name in (
            ("shim-signed", "shimx64.efi.signed", "BOOTX64.EFI"),
            ("grub-efi-amd64-signed", "grubx64.efi.signed", "grubx64.efi"),
        ):
            shutil.copy(next(self._unpacked(package).rglob(file)), tree / "BOOT" / name)
        process.run(["mkfs.fat", "-S4096", "-s1", "-F16", esp])
        process.run(["mcopy", "-s", "-i", esp, tree, "::"])
        disks.copy(esp, 0, self.disk, _ESP[0] * MEGABYTE, _ESP[1] * MEGABYTE)

    @contextlib.contextmanager
    def power_on(self):
        """Until the first reset. Someone is there who types the passphrase."""
        command = [
            *Guest(cpus=1, firmware="secure").machine(),
            *attach(self.disk, "virtio", "vda", boot=True),
        ]
        command[-1] += ",logical_block_size=4096,physical_block_size=4096"
        for disk in self.others:
            command += attach(disk, "virtio", disk.stem)
        with tempfile.TemporaryDirectory() as folder, open(f"{self.disk}.console.log", "ab") as log:
            command += ["-no-reboot", "-qmp", f"unix:{folder}/monitor,server,nowait"]
            with process.start(command, stdin=subprocess.PIPE) as qemu:
                machine = Machine(qemu, log, f"{folder}/monitor")
                machine.wait_for("luksOpen")
                with _typing(qemu):
                    machine.wait_for("Switching root")
                yield machine

    def sweep(self):
        """Gives the steps, and the offsets on the disk that the sweep wrote to."""
        with self.power_on() as machine:
            steps, changed = disks.watch_sweep(machine, [self.disk])
        self.console = machine.text
        return steps, {offset for _, offset in changed}

    @property
    def boot(self):
        return f"{self.disk}?offset={BOOT[0] * MEGABYTE}"

    def check_clean(self):
        disks.check_clean(self.boot)
        layers = f"driver=luks,key-secret=key,file.driver=raw,file.offset={_ROOT[0] * MEGABYTE}"
        source = f"{layers},file.size={_ROOT[1] * MEGABYTE},file.file.filename={self.disk}"
        process.run(["qemu-img", "convert", *_SECRET, "--image-opts", source, self.folder / "root.plain"])
        disks.check_clean(self.folder / "root.plain")
        (self.folder / "root.plain").unlink()


@contextlib.contextmanager
def _typing(qemu):
    """Again and again, since the prompt ends no line and throws away what was typed before it."""
    done = threading.Event()

    def type_it():
        while not done.wait(3):
            qemu.stdin.write(f"{_PASSPHRASE}\n".encode())
            qemu.stdin.flush()

    (typist := threading.Thread(target=type_it)).start()
    try:
        yield
    finally:
        done.set()
        typist.join()
