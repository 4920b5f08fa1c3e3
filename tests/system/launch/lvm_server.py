"""A server on BIOS with a plain /boot, and LVM over RAID1 for the rest.

Its physical volumes are an array, a partition of a second array, and a partition of the disk /dev/vdd.
The root's two segments lie on the first in reverse order, and /srv goes round all three, extent by extent.
"""

import contextlib
import shutil

from kmatrix.host import process
from kmatrix.targets.qemu.guest import Guest, attach
from tests import lvm_metadata
from tests.files import write_files
from tests.lvm_metadata import EXTENT, FIRST_EXTENT
from tests.md_superblock import DATA_OFFSET, UUID, superblock
from tests.system import debian_guest
from tests.system.debian_guest import PARAMETERS, QUICK
from tests.system.harness import boot
from tests.system.launch import disks
from tests.system.launch.server import MEGABYTE, PACKAGES, UNUSED, installed, script_of, steps_in

# In LVM's own words, for `read_layout`.
LAYOUT = "step layout pvs --noheadings --segments -o lv_name,seg_start_pe,pv_uuid,pvseg_start,pvseg_size"
_SIZES = {"first": 1301 * MEGABYTE, "second": 161 * MEGABYTE, "plain": 161 * MEGABYTE}
_VOLUMES = {
    "root": [("first", 100, 150), ("first", 0, 100)],
    "srv": [
        (name, at + 39 - n, 1)
        for n in range(36)
        for name, at in (("plain", 0), ("first", 246), ("second", 0))
    ],
}
# The start and size of /boot, and of the two arrays' members, in megabytes.
_BOOT, _FIRST, _SECOND = (1, 64), (65, 1302), (1367, 163)
_FSTAB = "/dev/vg/root / ext4 defaults\n/dev/vda1 /boot ext4 defaults\n/dev/vg/srv /srv ext4 defaults\n"


class LvmServer:
    def __init__(self, folder, boots, files, fuse="", spare=(8, "")):
        """`spare` is the size and the partition table of the disk /dev/vde."""
        self.folder, self.layout = folder, _VOLUMES
        table = "".join(
            f"{a}M,{b}M,{kind}\n" for (a, b), kind in ((_BOOT, "83,*"), (_FIRST, "fd"), (_SECOND, "fd"))
        )
        self.members = [
            disks.make_disk(folder / f"{name}.img", sum(_SECOND), table) for name in ("vda", "vdb")
        ]
        self.plain = disks.make_disk(folder / "vdd.img", 162, "1M,,8e\n")
        self.disks = [*self.members, self.plain, disks.make_disk(folder / "vde.img", *spare)]
        self.fuse = disks.make_disk(folder / "vdc.img", 1)
        disks.put(self.fuse, 0, fuse.encode())
        self.starts = {
            "first": [(member, _FIRST[0] * MEGABYTE + DATA_OFFSET) for member in self.members],
            "second": [(member, (_SECOND[0] + 1) * MEGABYTE + DATA_OFFSET) for member in self.members],
            "plain": [(self.plain, MEGABYTE)],
        }
        self._make_volumes()
        self._install(script_of(boots), files | installed(folder))

    def _make_volumes(self):
        partitioned = disks.make_disk(self.folder / "array.img", _SECOND[1] - 1, "1M,,8e\n")
        for role, member in enumerate(self.members):
            for number, (start, size) in enumerate((_FIRST, _SECOND)):
                names = {"uuid": f"{UUID[:-1]}{number}", "name": f"any:{number}"}
                disks.put(member, start * MEGABYTE + 4096, superblock(role, (size - 1) * MEGABYTE, **names))
            disks.put(member, _SECOND[0] * MEGABYTE + DATA_OFFSET, disks.get(partitioned, 0, 512))
        text = lvm_metadata.metadata("vg", _SIZES, _VOLUMES)
        for name, size in _SIZES.items():
            for disk, start in self.starts[name]:
                disks.put(disk, start, lvm_metadata.header(name, size, text))

    def _install(self, script, files):
        root, settings = self.folder / "root", debian_guest.SETTINGS | debian_guest.TRIMMED
        packages = {*debian_guest.BASE, "linux-image-amd64", *PACKAGES}
        debian_guest.make_root(root, script, files, packages, settings, UNUSED)
        kernel, initrd = (next(root.glob(f"boot/{name}-*")).name for name in ("vmlinuz", "initrd.img"))
        menu = f"linux /{kernel} root=/dev/mapper/vg-root ro {PARAMETERS} {QUICK}\ninitrd /{initrd}\nboot\n"
        write_files(root, {"etc/fstab": _FSTAB, "boot/grub/grub.cfg": menu})
        for name in ("boot", "srv"):
            (root / name).rename(self.folder / name)
            (root / name).mkdir()
        first, offset = self.members[0], _BOOT[0] * MEGABYTE
        debian_guest.make_file_system(self.folder / "boot", first, _BOOT[1], offset=offset)
        debian_guest.install_grub(first, "(,msdos1)/grub", "normal", "linux", "boot")
        for name in _VOLUMES:
            file, extents = self.folder / f"{name}.volume", self._extents(name)
            debian_guest.make_file_system(
                self.folder / name, file, len(extents) * EXTENT // MEGABYTE, "-b4096", "-m0", "-Jsize=4"
            )
            for number, places in enumerate(extents):
                for disk, start in places:
                    disks.copy(file, number * EXTENT, disk, start, EXTENT)
            file.unlink()
            shutil.rmtree(self.folder / name)

    def _extents(self, volume):
        """For each of them, the disks and offsets of its copies."""
        return [
            [(disk, start + FIRST_EXTENT + extent * EXTENT) for disk, start in self.starts[name]]
            for name, first, count in self.layout[volume]
            for extent in range(first, first + count)
        ]

    def read_layout(self, steps):
        rows = [row for row in map(str.split, steps["layout"][1].splitlines()) if len(row) == 5]
        self.layout = {volume: [] for volume, *_ in rows}
        for volume, _, uuid, first, count in sorted(rows, key=lambda row: int(row[1])):
            self.layout[volume].append((uuid.replace("-", "").rstrip("0"), int(first), int(count)))

    @contextlib.contextmanager
    def power_on(self):
        """Until the first reset."""
        command = Guest(cpus=1).machine()
        for number, disk in enumerate([*self.members, self.fuse, *self.disks[2:]]):
            command += attach(disk, "virtio", f"disk{number}", boot=not number)
        with boot(self.members[0], "-no-reboot", command=command) as machine:
            yield machine

    def run(self):
        with self.power_on() as machine:
            self.console = machine.wait_until_off()
        return steps_in(self.console)

    def sweep(self, volume, path, assembles=False):
        """A boot whose script tells the LAYOUT and launches this file, to which alone the sweep may write.

        An agent that `assembles` the first array may also write its superblocks. Gives the steps, and the
        disks that were written to.
        """
        with self.power_on() as machine:
            steps, changed = disks.watch_sweep(machine, self.disks)
        self.console = machine.text
        self.read_layout(steps)
        extents, blocks = self._extents(volume), disks.blocks_of(self.volume(volume), path)
        own = {(disk, start + at % EXTENT) for at in blocks for disk, start in extents[at // EXTENT]}
        own |= {(member, _FIRST[0] * MEGABYTE + 4096) for member in self.members if assembles}
        assert changed and changed <= own
        return steps, {disk for disk, _ in changed}

    def volume(self, name):
        """As a file. The halves of its mirrors have to agree."""
        file = self.folder / f"{name}.volume"
        file.unlink(missing_ok=True)
        disks.make_disk(file, len(extents := self._extents(name)) * EXTENT // MEGABYTE)
        for number, places in enumerate(extents):
            assert disks.get(*places[0], EXTENT) == disks.get(*places[-1], EXTENT)
            disks.copy(*places[0], file, number * EXTENT, EXTENT)
        return file

    def fetch(self, volume, path):
        process.run(["debugfs", "-R", f"dump {path} {self.folder}/fetched.img", self.volume(volume)])
        return self.folder / "fetched.img"

    def check_clean(self):
        disks.check_clean(f"{self.members[0]}?offset={_BOOT[0] * MEGABYTE}")
        for name in _VOLUMES:
            disks.check_clean(self.volume(name))
