"""A rented server as a folder: the /proc, /sys, /run and /dev of Debian 12 on RAID1, and an image on it."""

import os
import struct
import zlib

import pytest

from kmatrix.cli.launch import show
from kmatrix.formats.blob import Blob
from kmatrix.formats.encoding import codec
from kmatrix.formats.journal import PARTITION_TYPE, Journal, frame
from kmatrix.formats.launch import LAUNCH_INFO, LaunchInfo
from kmatrix.formats.plan import BootFiles
from kmatrix.formats.records import Attempt, Facts, Progress, Started
from kmatrix.host.errors import Failure
from kmatrix.initramfs import newc
from kmatrix.targets.launch import guards
from kmatrix.targets.launch.order import Limits
from kmatrix.targets.launch.resume import resume
from kmatrix.targets.launch.start import launch
from kmatrix.targets.launch.storage import extents
from kmatrix.targets.stick.devices import Volume
from tests.files import write_files
from tests.md_superblock import DATA_OFFSET, superblock
from tests.unit.fake_machine import make_cell, make_plan

SIZE = 4 << 20
ARRAY = "sys/devices/virtual/block/md0"
SATA = "sys/devices/pci0000:00/0000:00:17.0"
DISKS = {"sda": f"{SATA}/ata1/host0/0:0:0:0/block/sda", "sdb": f"{SATA}/ata2/host1/1:0:0:0/block/sdb"}
MOUNTS = """\
22 28 0:20 / /sys rw,nosuid,nodev,noexec,relatime shared:7 - sysfs sysfs rw
28 1 9:0 / / rw,relatime shared:1 - ext4 /dev/md0 rw,errors=remount-ro
"""
LOST = (Started("m"), Attempt(0, 1, "token", "launcher", "kexec_load", Progress(2), Started("m")))


def guarded(name, **changes):
    return make_cell(name, **{"watchdogs": ("IPMI", "iTCO_wdt")} | changes)


def bzimage(release):
    header = bytearray(4096)
    struct.pack_into("<4sH6xH", header, 0x202, b"HdrS", 0x20F, 0x200)
    struct.pack_into("100s", header, 0x400, f"{release} (me@here) #1 SMP".encode())
    header[0x236] = 1
    return bytes(header)


class FakeHost:
    """Stands for `HostSystem`. `deeds` are what was done to it, in order."""

    def __init__(self, folder, monkeypatch):
        self.root, self.image = folder / "root", folder / "root/srv/sweep.img"
        self.deeds, self.failing, self.bmc = [], {}, False
        self.running = Facts("6.1", cmdline="ro console=tty0 console=ttyS1,57600n8 quiet", memory=1 << 34)
        self.image.parent.mkdir(parents=True)
        self.systemd, self.disks, self.superblock = 252, [Volume("/dev/md0", "9:0", "ext4")], {}
        self.physical, self.datasets, self.initramfs, self.distrusted, self.denied = [], set(), [], [], []
        self.extents = [extents.Extent(0, 0, SIZE)]
        monkeypatch.setattr(extents, "read", lambda file: extents.checked(self.extents))
        for name in ("fsync", "fdatasync"):
            monkeypatch.setattr(os, name, self._sync)
        self.write({"proc/self/mountinfo": MOUNTS, "sys/kernel/kexec_loaded": 0, "run/systemd/system/x": ""})
        self.write({"sys/firmware/efi/systab": "ACPI20=0x7f"})
        self._open_files_are_on(28)
        self.link("sys/class/ipmi/ipmi0/device/driver", "sys/bus/platform/drivers/ipmi_si")
        self.link(f"{SATA}/driver", "sys/bus/pci/drivers/ahci")
        self.device(ARRAY, "9:0")
        state = {"level": "raid1", "metadata_version": "1.2", "degraded": 0, "sync_action": "idle"}
        state |= {"resync_start": "none", "bitmap/location": "+8"}
        self.write({f"{ARRAY}/md/{name}": value for name, value in state.items()})
        for role, (name, disk) in enumerate(DISKS.items()):
            self.device(disk, f"8:{16 * role}")
            self.link(f"{disk.partition('/block/')[0]}/driver", "sys/bus/scsi/drivers/sd")
            for number in (1, 2):
                self.device(f"{disk}/{name}{number}", f"8:{16 * role + number}", partition=number)
            self.write({f"{ARRAY}/md/dev-{name}1/state": "in_sync", f"{disk}/{name}1/holders/md0": ""})
            self.link(f"{ARRAY}/md/dev-{name}1/block", f"{disk}/{name}1")
        self.members = [self.root / f"dev/{name}1" for name in DISKS]
        self.link("dev/md0", self.image)
        self.link("sys/block/md0", ARRAY)
        self.build()

    def _sync(self, descriptor):
        if os.path.samestat(os.fstat(descriptor), self.image.stat()):
            self.mirror()

    def mirror(self):
        """As md would have it: each member holds the image. `superblock` changes what they say."""
        data = self.image.read_bytes().rstrip(b"\0")
        for role, member in enumerate(self.members):
            with member.open("wb") as file:
                file.truncate(DATA_OFFSET + SIZE)
                os.pwrite(file.fileno(), superblock(role, **self.superblock), 4096)
                os.pwrite(file.fileno(), data, DATA_OFFSET)

    def write(self, files):
        write_files(self.root, files)

    def link(self, path, target):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).symlink_to(self.root / target)

    def device(self, path, number, **files):
        self.write(
            {f"{path}/{n}": text for n, text in ({"dev": number, "size": SIZE // 512} | files).items()}
        )
        self.link(f"sys/dev/block/{number}", path)

    def mount(self, device, kind="ext4", options="rw"):
        """Puts the image on another file system than the root."""
        self.write({"proc/self/mountinfo": f"{MOUNTS}40 28 {device} / /srv rw - {kind} /dev/x {options}\n"})
        self._open_files_are_on(40)

    def _open_files_are_on(self, mount):
        """Every descriptor that the test may get, however many earlier tests have left open."""
        numbers = range(max(map(int, os.listdir("/proc/self/fd"))) + 20)
        self.write({f"proc/self/fdinfo/{number}": f"pos:\t0\nmnt_id:\t{mount}\n" for number in numbers})

    def build(
        self, cells=None, launcher_lacks=(), launcher_release="6.1.0-9-amd64", agent=2, signer="", **changes
    ):
        parts = {4096: bzimage(launcher_release), 8192: b"initrd"}
        kernel, initrd = (Blob(at, len(data), zlib.crc32(data)) for at, data in parts.items())
        launcher = BootFiles(kernel, (initrd,), "panic=0 console=ttyS0", launcher_lacks, signer=signer)
        plan = make_plan(cells or [guarded(name) for name in "ab"], launcher=launcher, agent=agent, **changes)
        table = struct.pack("<4xB3xII48x", PARTITION_TYPE, 2048, SIZE // 512 - 2048) + b"\x55\xaa"
        with self.image.open("wb") as file:
            file.truncate(SIZE)
            for offset, data in ((446, table), *parts.items(), (1 << 20, frame(plan))):
                os.pwrite(file.fileno(), data, offset)
        self.mirror()

    def launch(self, *, host=None, confirmed=True, dry_run=False, **limits):
        return launch(
            self, self.image, Limits(**limits), host=host, confirmed=confirmed, dry_run=dry_run, show=show
        )

    def record(self, *records):
        with self.image.open("r+b") as file:
            journal = Journal(file.fileno())
            journal.replay()
            for record in records:
                journal.append(record)

    @property
    def launch_info(self):
        return codec.decode(LaunchInfo, newc.unpack(self.initrd.removesuffix(b"initrd"))[LAUNCH_INFO].data)

    def _do(self, deed):
        if deed in self.failing:
            raise self.failing[deed]
        self.deeds.append(deed)

    def is_root(self):
        return True

    def facts(self):
        return self.running

    def volumes(self):
        return self.disks

    def is_blank(self, device):
        return not (self.root / device[1:]).exists()

    def physical_volumes(self):
        return self.physical

    def encrypted_datasets(self):
        return self.datasets

    def initramfs_files(self):
        return self.initramfs

    def trusts(self, kernel):
        return kernel not in self.distrusted

    def systemd_version(self):
        return self.systemd

    def reach_bmc(self):
        pass

    def bmc_running(self):
        return self.bmc

    def set_bmc(self, seconds):
        self._do("arm" if seconds else "disarm")

    def can_start(self, command):
        return command[0] not in self.denied

    def start_service(self, name, properties, command):
        self._do("watch")

    def stop_service(self, name):
        self._do("unwatch" if name == guards.LAST_CHECK else "stop")

    def load(self, kernel, initrd, cmdline):
        self._do("load")
        self.kernel, self.initrd, self.cmdline = kernel, initrd, cmdline

    def unload(self):
        self._do("unload")

    def leave(self):
        self._do("leave")


def come_back(host, *records, sleep=lambda seconds: None):
    """Whether the host launched again."""
    host.record(*records)
    if "departure.json" in left_behind(host):
        guards.back(host)
    host.deeds.clear()
    launched = resume(host, sleep) is not None
    assert launched == ("leave" in host.deeds)
    return launched


def refused(host, **limits):
    """What `launch` says, having left the image and the host untouched."""
    before = host.image.read_bytes()
    with pytest.raises(Failure) as caught:
        host.launch(**limits)
    assert (host.deeds, host.image.read_bytes() == before, left_behind(host)) == ([], True, [])
    return f"{caught.value}. {caught.value.hint}"


def left_behind(host):
    paths = (path.relative_to(host.root) for path in host.root.glob("[erv]*/**/*") if not path.is_dir())
    return [path.name for path in paths if "kmatrix" in str(path)]
