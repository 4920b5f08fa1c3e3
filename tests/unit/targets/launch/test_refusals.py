"""What is not proven is refused by name, with the image and the host untouched."""

import os
import shutil
from dataclasses import replace

import pytest

from kmatrix.formats.blob import Blob
from kmatrix.formats.plan import Settings
from kmatrix.host.errors import BadInput
from kmatrix.linux.modules.drivers import DRIVERS, lacking
from kmatrix.targets.launch.host_checks import SECURE_BOOT
from kmatrix.targets.launch.storage import stack
from kmatrix.targets.launch.storage.extents import Extent
from tests.md_superblock import UUID, superblock
from tests.unit.targets.launch.fake_host import ARRAY, DISKS, MOUNTS, SATA, SIZE, guarded, refused


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({f"{ARRAY}/md/level": "raid5"}, "md RAID5"),
        ({f"{ARRAY}/md/level": "raid0"}, "md RAID0"),
        ({f"{ARRAY}/md/level": "raid10"}, "md RAID10"),
        ({f"{ARRAY}/md/metadata_version": "0.90"}, "metadata 0.90"),
        ({f"{ARRAY}/md/metadata_version": "external:/md127/0"}, "metadata external"),
        ({f"{ARRAY}/md/bitmap/location": "file"}, "bitmap in a file"),
        ({f"{ARRAY}/md/degraded": 1}, "/dev/md0 is degraded"),
        ({f"{ARRAY}/md/sync_action": "check"}, "has a check to finish"),
        ({f"{ARRAY}/md/resync_start": 4096}, "has a resync to finish"),
        ({f"{ARRAY}/md/dev-sdc1/state": "spare"}, "member sdc1 is spare"),
        ({f"{ARRAY}/md/dev-sda1/state": "in_sync,write_error"}, "write_error"),
        ({"proc/fs/ext4/md0/options": "rw\nbarrier\ndata=journal\n"}, "ext4 with data=journal"),
        ({"proc/self/mountinfo": MOUNTS.replace("ext4", "overlay")}, "not from a rescue system"),
        ({"proc/sys/kernel/kexec_load_disabled": 1}, "kexec is switched off"),
        ({"sys/kernel/kexec_loaded": ""}, "has no kexec"),
        ({f"{ARRAY}/md/array_state": "readonly"}, "/dev/md0 is read-only"),
        (
            {f"{ARRAY}/md/array_state": "read-auto", f"{ARRAY}/md/resync_start": 0},
            "mdadm --readwrite /dev/md0",
        ),
        ({"sys/hypervisor/type": "xen"}, "under Xen"),
        ({"run/systemd/container": "docker"}, "not a container"),
        (
            {"sys/block/dm-1/dm/uuid": "CRYPT-LUKS2-0f-home", "sys/block/dm-1/dm/name": "home"},
            "home is a LUKS",
        ),
    ],
)
def test_a_state_of_the_host(host, files, named):
    host.write(files)
    assert named in refused(host)


@pytest.mark.parametrize("kind", ["btrfs", "zfs", "tmpfs", "nfs4", "ext3", "f2fs"])
def test_a_file_system(host, kind):
    host.mount("0:41", kind)
    assert f"the image is on {kind}," in refused(host)


@pytest.mark.parametrize(
    ("path", "files", "named"),
    [
        ("virtual/block/dm-0", {"dm/uuid": "CRYPT-LUKS2-0f-data"}, "on LUKS,"),
        ("virtual/block/dm-0", {"dm/uuid": "mpath-3600"}, "on multipath,"),
        ("virtual/block/dm-0", {"dm/uuid": ""}, "on device-mapper,"),
        ("virtual/block/loop3", {}, "a loop device"),
        ("virtual/block/bcache0", {}, "(bcache0)"),
        ("platform/host4/session1/target4:0:0/4:0:0:1/block/sdc", {}, "iSCSI"),
    ],
)
def test_a_device(host, path, files, named):
    host.device(f"sys/devices/{path}", "250:1", **files)
    host.mount("250:1")
    assert named in refused(host)


def test_a_mirror_of_logical_volumes(host):
    host.write({f"{DISKS['sdb']}/dm/uuid": "LVM-x"})
    assert "on LVM beneath an array" in refused(host)


def test_a_member_with_bad_blocks(host):
    (host.root / "dev/sdb1").write_bytes(bytes(4096) + superblock(1, features=9))
    assert "member sdb1 has bad blocks" in refused(host)


@pytest.mark.parametrize("marked", ["8:2", "8:0"])
def test_half_of_a_mirror_that_is_mounted_by_itself(host, marked):
    host.mount("8:2")
    host.write({f"run/udev/data/b{marked}": "I:1\nE:ID_FS_TYPE=linux_raid_member\nG:systemd\n"})
    assert "is a lone member of an array" in refused(host)


@pytest.mark.parametrize(
    ("number", "named"), [((8, 1), "is part of /dev/md0"), ((8, 0), "a whole disk"), ((9, 0), "is mounted")]
)
def test_a_device_as_the_image(host, number, named):
    with pytest.raises(BadInput, match=named):
        stack.of_device(os.makedev(*number))


def test_what_is_accepted(host):
    spare = stack.of_device(os.makedev(8, 2))
    assert (spare.describe(), spare.drivers) == ("all of /dev/sda2", {"ahci", "sd"})
    with host.image.open() as file:
        mirror = stack.of_file(file.fileno())
    assert (mirror.backings[0].array, mirror.drivers) == (UUID, {"ahci", "sd", "raid1", "device-mapper"})


@pytest.mark.parametrize(
    ("bus", "local"), [("pci0000:00/0000:00:1d.0", True), ("virtual/nvme-fabrics/ctl", False)]
)
def test_an_nvme_disk_under_its_subsystem_counts_by_its_controller(host, bus, local):
    subsystem = "sys/devices/virtual/nvme-subsystem/nvme-subsys0"
    host.write({f"sys/devices/{bus}/nvme/nvme0/model": "x"})
    host.link(f"sys/devices/{bus}/driver", "sys/bus/pci/drivers/nvme")
    host.link(f"{subsystem}/nvme0", f"sys/devices/{bus}/nvme/nvme0")
    host.device(f"{subsystem}/nvme0n1/nvme0n1p3", "259:3", partition=3)
    if local:
        assert stack.of_device(os.makedev(259, 3)).drivers == {"nvme"}
    else:
        with pytest.raises(BadInput, match="NVMe over a network"):
            stack.of_device(os.makedev(259, 3))


@pytest.mark.parametrize(("flags", "named"), [(0x2000, "shares blocks"), (0x6, "no fixed place")])
def test_a_file_whose_blocks_are_not_its_own(host, flags, named):
    host.extents = [Extent(0, 0, 4096), Extent(4096, 4096, SIZE - 4096, flags)]
    assert named in refused(host)


def test_an_image_that_was_cut_short_or_damaged(host):
    with host.image.open("r+b") as file:
        os.pwrite(file.fileno(), b"K", 4096)
    assert "in the image is damaged" in refused(host)
    os.truncate(host.image, SIZE - (1 << 20))
    assert "cut short" in refused(host)


def test_a_kernel_that_could_not_reach_the_image(host):
    lacks = lacking({"SATA_AHCI": "y", "BLK_DEV_SD": "y", "MD_RAID1": "m", "BLK_DEV_DM": "y"}, modular=False)
    host.build([guarded("a"), guarded("b", boot=replace(guarded("b").boot, lacks=lacks))])
    assert "k/b could not reach the image, a file on ext4 on /dev/md0" in (said := refused(host))
    assert "it lacks raid1." in said
    host.build(launcher_lacks=("ahci",))
    assert "the launcher could not reach" in refused(host)
    assert lacking(None, modular=False) == ()


def on_controller(host, name):
    (host.root / SATA / "driver").unlink()
    host.link(f"{SATA}/driver", f"sys/bus/pci/drivers/{name}")


@pytest.mark.parametrize("name", ["mpi3mr", "sdhci-pci", "hv_storvsc", "vmw_pvscsi"])
def test_a_controller_that_a_kernel_lacks_or_that_an_old_image_says_nothing_of(host, name):
    on_controller(host, name)
    config = {driver.option: "m" for driver in DRIVERS.values()}
    host.build(launcher_lacks=lacking(config | {DRIVERS[name].option: "n"}, modular=True))
    assert f"it lacks {name}." in refused(host, dry_run=True)
    host.build(agent=0)
    assert f"did not note whether its kernels have {name}" in refused(host, dry_run=True)
    host.build(launcher_lacks=lacking(config, modular=True))
    host.launch()
    assert host.deeds[-1] == "leave"


def test_a_controller_that_kmatrix_does_not_know_has_to_be_named(host):
    on_controller(host, "mptsas")
    host.link("sys/devices/pci0000:00/driver", "sys/bus/pci/drivers/pcieport")
    assert 'Add modules = ["mptsas"] under [machine]' in refused(host, dry_run=True)
    host.build(settings=Settings(modules=("mptsas",)))
    host.launch()
    assert host.deeds[-1] == "leave"


def test_a_shutdown_that_needs_kexec_tools(host):
    host.systemd = 245
    assert "systemd 245 needs the program kexec" in refused(host, dry_run=True)
    host.write({"usr/sbin/kexec": ""})
    (host.root / "usr/sbin/kexec").chmod(0o755)
    host.launch()
    assert host.deeds[-1] == "leave"


def test_dracuts_shutdown_needs_the_program_in_its_initramfs(host):
    host.write({"run/initramfs/.need_shutdown": ""})
    host.initramfs = ["/boot/initrd.img:", "denied"]
    host.launch(dry_run=True)
    host.initramfs = ["shutdown", "usr/lib/kexec"]
    assert "Install kexec-tools, then run `dracut --force`." in refused(host, dry_run=True)
    host.write({"usr/sbin/kexec": ""})
    (host.root / "usr/sbin/kexec").chmod(0o755)
    assert ". Run `dracut --force`." in refused(host, dry_run=True)
    host.initramfs.append("usr/sbin/kexec")
    host.launch(dry_run=True)
    host.write({"run/initramfs/lib/dracut-lib.sh": ""})
    assert "`dracut --force`, and reboot" in refused(host, dry_run=True)


def test_ext2_and_ext3_where_ext4s_driver_has_them(host):
    host.mount("9:0", "ext3")
    host.write({"proc/fs/ext4/md0/options": "rw\ndata=ordered"})
    host.extents = [Extent(0, 0, SIZE, 0x1001)]
    assert host.launch().storage.file_system == "ext3"


def test_a_locked_down_host_takes_only_kernels_that_it_trusts(host):
    def cell(name, signer):
        return guarded(name, boot=replace(guarded(name).boot, kernel=Blob(0, 0), signer=signer))

    host.write({"sys/kernel/security/lockdown": "none [integrity] confidentiality"})
    assert "the kernel of the launcher is not signed" in refused(host)
    # Without Secure Boot the lockdown ends with the host's kernel.
    for agent, signer in ((1, ""), (2, "Debian")):
        host.build([cell("a", "")], agent=agent, signer=signer)
        host.launch(dry_run=True)
    host.write({SECURE_BOOT[1:]: "\x06\0\0\0\x01"})
    assert "the kernel of k/a is not signed" in refused(host)
    host.build(agent=1)
    assert "an older kmatrix built the image" in refused(host)
    host.build([cell("a", "Debian"), cell("b", "Mine")], signer="Debian")
    host.distrusted = [b""]
    assert "does not trust Mine, which signed k/b" in refused(host, dry_run=True)
    host.distrusted = []
    host.launch()
    assert host.deeds[-1] == "leave"


def test_no_watchdog_unless_told_to(host):
    host.build([guarded("a"), guarded("old", watchdogs=("iTCO_wdt",))])
    assert "k/old is not known to have a driver for the watchdog IPMI" in refused(host)
    shutil.rmtree(host.root / "sys/class/ipmi")
    host.write({"sys/class/watchdog/watchdog0/identity": "Software Watchdog"})
    assert "no watchdog is to be seen" in refused(host)
    host.launch(without_watchdog=True)
    assert host.deeds == ["load", "watch", "leave"] and host.launch_info.without_watchdog


def test_what_needs_a_reset_needs_a_resume(host):
    host.build(settings=Settings(reset="always"))
    assert "Add --resume 3" in refused(host, resumes=2)
    host.build([guarded("a"), guarded("b", microcode={"306c3": (0x28,)})])
    assert "differ in microcode" in refused(host)
    host.launch(resumes=1)
    assert host.deeds[-1] == "leave"


def test_what_no_reset_would_take_back(host):
    host.running = replace(host.running, cpu_signature="306c3", microcode="0x28")
    host.build([guarded("a", microcode={"306c3": (0x22,)})])
    assert "asks for microcode 0x22, and the host runs 0x28" in refused(host)
    host.write({"sys/devices/system/cpu/intel_pstate/hwp_dynamic_boost": 0})
    host.build([guarded("a", parameters=("intel_pstate=no_hwp",))])
    assert "hardware-managed P-states" in refused(host)


def test_too_little_memory_no_host_and_no_terminal(host):
    assert "no terminal to ask on" in refused(host, confirmed=False)
    host.build(hosts=("one", "two"))
    assert "Add --host with one of: one, two" in refused(host)
    host.build()
    host.running = replace(host.running, memory=1 << 20)
    assert "too little memory" in refused(host)
