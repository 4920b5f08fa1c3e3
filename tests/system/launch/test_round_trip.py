"""`kmatrix launch`, run for real inside a guest: away into the sweep, and back unharmed."""

import os

import pytest

from kmatrix.results.opening import load_history
from kmatrix.targets.qemu.guest import Guest
from tests.system.harness import SMALL, STOCK, boot, report
from tests.system.launch.server import (
    FUSE,
    LEFT_BEHIND,
    MEGABYTE,
    ONE_VARIANT,
    SCRIBBLE,
    Server,
    image_in,
    unmet,
)

pytestmark = pytest.mark.optin

TWO_ERAS = f"""
rounds = 1
hosts = ["here", "there"]
workloads = ["scribble", "fuse"]
{STOCK}
[kernels.newer]
binary = "debian:linux-image-6.12-amd64"
{ONE_VARIANT}
[machine]
console = "ttyS1"
{SCRIBBLE}
{FUSE}
"""
CHECK_ARRAY = """
array=$(echo /sys/block/md*/md)
check() {
    echo 9999999 >$array/sync_speed_min
    mdadm --wait /dev/md[0-9]*
    echo check >$array/sync_action
    mdadm --wait /dev/md[0-9]*
    cat $array/last_sync_action $array/mismatch_cnt $array/degraded
}
step array check
"""


def test_a_sweep_on_raid1_survives_a_panic_and_leaves_the_host_sound(tmp_path):
    first = """
mdadm --grow /dev/md[0-9]* --bitmap=internal
launch launch kmatrix launch sweep.img --host there --yes --resume 3 --resume-after 1s
"""
    last = f"""
while systemctl is-active --quiet kmatrix-resume; do sleep 1; done
step resumes journalctl -u kmatrix-resume -o cat
step stops cat stops
step mounted sh -c 'dmesg | grep -e EXT4-fs -e md/raid1'
{LEFT_BEHIND}
{CHECK_ARRAY}
off
"""
    files = {"/root/sweep.img": image_in(tmp_path / "image", TWO_ERAS)}
    server = Server(tmp_path, [first, "serve", last], files, fuse="ok panic")
    steps = server.run(bmc=True)

    assert steps["launch"][0] == 0 and "RAID1 of vda1 and vdb1" in steps["launch"][1]
    # The matrix names ttyS1, and the host listens on ttyS0.
    assert "the image is on /dev/vda1 and /dev/vdb1" in server.console
    assert "Kernel panic" in server.console
    assert "Resuming, with 2 more allowed: the machine panicked" in steps["resumes"][1]
    assert "Not resuming: the sweep is complete" in steps["resumes"][1]
    assert steps["stops"] == (0, "stopped\nstopped")
    assert "2 out of 2 mirrors" in steps["mounted"][1] and "recovery" not in steps["mounted"][1]
    assert steps["left-behind"] == (0, "")
    assert steps["array"][1].split()[-3:] == ["check", "0", "0"]
    server.check_unharmed()

    image = server.fetch("/root/sweep.img", tmp_path / "after.img")
    result, recorded_boots = report(image), load_history(image).recorded_boots
    assert result["complete"]
    assert [(b["host"], b["status"]) for b in result["boots"]] == [
        ("there", s) for s in ("ok", "failed", "ok")
    ]
    for recorded in recorded_boots:
        assert "IPMI" in recorded.facts.watchdog
        assert not any(measured.result.error for measured in recorded.measured)
        assert "ext4 on disk" in recorded.measured[0].result.notes["storage"]


def test_on_xfs_the_ipmi_watchdog_ends_a_hang_and_the_resume_can_be_cancelled(tmp_path):
    first = """
mkfs.xfs -q /dev/vdd1 && mount /dev/vdd1 /mnt
cp sweep.img /mnt && cp --reflink=always /mnt/sweep.img /mnt/twin.img
step shared kmatrix launch /mnt/sweep.img --yes
rm /mnt/twin.img && umount /mnt && mount /dev/vdd1 /mnt
launch launch kmatrix launch /mnt/sweep.img --yes --resume 1
"""
    last = f"""
mount /dev/vdd1 /mnt
step waiting systemctl is-active kmatrix-resume
step cancel kmatrix launch --cancel
step cancelled systemctl is-active kmatrix-resume
{LEFT_BEHIND}
step why kmatrix launch /mnt/sweep.img --dry-run
umount /mnt
step repair xfs_repair -n /dev/vdd1
off
"""
    matrix = f'rounds = 1\nworkloads = ["fuse"]\n{STOCK}{ONE_VARIANT}[machine]\nwatchdog = 20\n{FUSE}'
    files = {"/root/sweep.img": image_in(tmp_path / "image", matrix)}
    server = Server(tmp_path, [first, last], files, fuse="hang", spare=700 * MEGABYTE)
    steps = server.run(bmc=True, other_watchdogs=False)

    assert steps["shared"][0] == 2 and "shares blocks with another file" in steps["shared"][1]
    assert "a file on xfs on /dev/vdd1" in steps["launch"][1]
    assert "kmatrix: watchdogs: IPMI\n" in server.console and "Kernel panic" not in server.console
    assert (steps["waiting"][1], steps["cancel"][0]) == ("active", 0)
    assert steps["cancelled"][0] != 0 and steps["left-behind"] == (0, "")
    assert "hung or lost power in stock/plain" in steps["why"][1]
    assert steps["repair"][0] == 0
    server.check_unharmed()


def test_on_a_spare_partition_a_rehearsal_and_a_deadline_each_come_back(tmp_path):
    first = """
step write kmatrix write sweep.img /dev/vdd1 --yes
step unguarded kmatrix launch /dev/vdd1 --yes
launch rehearse kmatrix launch /dev/vdd1 --yes --rehearse --without-watchdog
"""
    second = "launch deadline kmatrix launch /dev/vdd1 --yes --deadline 60s --without-watchdog"
    last = "step collect kmatrix collect /dev/vdd1 -o results; off"
    matrix = f'rounds = 3\nworkloads = ["fuse"]\n{SMALL}{ONE_VARIANT}{FUSE}'
    files = {"/root/sweep.img": image_in(tmp_path / "image", matrix)}
    server = Server(tmp_path, [first, second, last], files, fuse="ok dawdle", spare=100 * MEGABYTE)
    steps = server.run(bmc=False, other_watchdogs=False)

    assert steps["unguarded"][0] == 1 and "no watchdog is to be seen" in steps["unguarded"][1]
    assert "The last launch ended thus: the rehearsal is over." in steps["deadline"][1]
    assert "with 1 of 3 boots done: the deadline has come" in steps["collect"][1]
    server.check_unharmed()


def test_an_image_that_gets_a_twin_during_the_shutdown_is_not_jumped_into(tmp_path):
    first = """
mkfs.xfs -q /dev/vdd1 && mount /dev/vdd1 /mnt && cp sweep.img /mnt
systemd-run -q -r -p RequiresMountsFor=/mnt -p 'ExecStop=/bin/cp --reflink /mnt/sweep.img /mnt/twin' true
launch launch kmatrix launch /mnt/sweep.img --yes
"""
    last = f"""
mount /dev/vdd1 /mnt && rm /mnt/twin
step timer timer_runs
step why kmatrix launch /mnt/sweep.img --dry-run
{LEFT_BEHIND}
off
"""
    matrix = f'rounds = 1\nworkloads = ["fuse"]\n{STOCK}{ONE_VARIANT}{FUSE}'
    files = {"/root/sweep.img": image_in(tmp_path / "image", matrix)}
    server = Server(tmp_path, [first, last], files, spare=700 * MEGABYTE)
    steps = server.run(bmc=True)

    assert steps["launch"][0] == 0 and "the launcher of image" not in server.console
    assert "during the shutdown, so there was no jump" in steps["why"][1]
    # QEMU's controller counts on through a reset.
    assert (steps["timer"], steps["left-behind"]) == ((0, "False"), (0, ""))


def test_a_service_that_never_stops_does_not_hold_the_host(tmp_path):
    """The host shortens the limit, and leaves what follows it to `launch`."""
    first = """
mkdir /run/systemd/system/kexec.target.d
printf '[Unit]\\nJobTimeoutSec=30\\n' >/run/systemd/system/kexec.target.d/zz.conf
systemd-run -q -r -p TimeoutStopSec=infinity -p 'ExecStop=/bin/sleep infinity' true
launch launch kmatrix launch sweep.img --yes
"""
    last = f"step why kmatrix launch sweep.img --dry-run\n{LEFT_BEHIND}\noff"
    matrix = f'rounds = 1\nworkloads = ["fuse"]\n{STOCK}{ONE_VARIANT}{FUSE}'
    server = Server(tmp_path, [first, last], {"/root/sweep.img": image_in(tmp_path / "image", matrix)})
    steps = server.run(bmc=False)

    assert steps["launch"][0] == 0 and "the launcher of image" not in server.console
    assert "a service did not stop" in " ".join(steps["why"][1].split())
    assert steps["left-behind"] == (0, "")
    server.check_unharmed()


def test_a_spare_array_that_comes_back_unclean_is_resumed(tmp_path):
    first = """
mdadm --create /dev/md/spare --run --level=1 --raid-devices=2 --assume-clean /dev/vdd1 /dev/vdd2
step write kmatrix write sweep.img /dev/md/spare --yes
launch launch kmatrix launch /dev/md/spare --yes --resume 1 --resume-after 30s
"""
    second = """
mdadm --stop /dev/md/*spare
echo 1 >/sys/module/md_mod/parameters/start_ro
mdadm --assemble /dev/md/spare --update=resync /dev/vdd1 /dev/vdd2
serve
"""
    last = (
        "step resumes journalctl -u kmatrix-resume -o cat; step why kmatrix launch /dev/md/*spare --dry-run"
    )
    matrix = f'rounds = 1\nworkloads = ["fuse"]\n{STOCK}{ONE_VARIANT}{FUSE}'
    files = {"/root/sweep.img": image_in(tmp_path / "image", matrix)}
    server = Server(
        tmp_path, [first, second, f"{last}; off"], files, "panic", 420 * MEGABYTE, ",200M,fd\n,200M,fd"
    )
    steps = server.run(bmc=False)

    assert "has a resync pending, and is auto-read-only" in steps["resumes"][1]
    assert "The last launch ended thus: the sweep is complete" in steps["why"][1]


def test_write_and_launch_refuse_what_would_do_harm(tmp_path):
    script = """
step doctor kmatrix doctor
step system kmatrix write sweep.img /dev/vda --yes
step member kmatrix write sweep.img /dev/vdb1 --yes
step small kmatrix launch sweep.img --yes
cp sweep.img /tmp
step emptied kmatrix launch /tmp/sweep.img --yes
on() {
    mkfs.ext4 -qF $2 && mount $3 $2 /mnt && cp sweep.img /mnt
    step $1 kmatrix launch /mnt/sweep.img --yes
}
on journalled /dev/vdd1 '-o data=journal'
step mounted kmatrix write sweep.img /dev/vdd --yes
cp /etc/fstab fstab
echo "UUID=$(blkid -o value -s UUID /dev/vdd1) /mnt ext4 defaults" >>/etc/fstab
udevadm settle
step named kmatrix write sweep.img /dev/vdd1 --yes
echo 'LABEL=gone /srv ext4 defaults' >>/etc/fstab
step required kmatrix launch sweep.img --yes
cp fstab /etc/fstab
umount /mnt
quick='--pbkdf pbkdf2 --pbkdf-force-iterations 1000'
cryptsetup -q luksFormat $quick --key-file script /dev/vdd3
cryptsetup open --key-file script /dev/vdd3 safe
step luks kmatrix launch sweep.img --yes
cryptsetup close safe && udevadm settle
step unasked kmatrix write sweep.img /dev/vdd
step write kmatrix write sweep.img /dev/vdd --yes
step waiting kmatrix status /dev/vdd
step whole kmatrix launch /dev/vdd --yes
off
"""
    again = """
step complete kmatrix status /dev/vdd
step uncollected kmatrix write sweep.img /dev/vdd --yes
step collect kmatrix collect /dev/vdd -o results
step collected kmatrix write sweep.img /dev/vdd --yes
off
"""
    matrix = f'rounds = 1\nworkloads = ["one"]\n{SMALL}{ONE_VARIANT}[workload.one]\ncommand = "true"\n'
    files = {"/root/sweep.img": image_in(tmp_path / "image", matrix)}
    server = Server(
        tmp_path, [script, again], files, spare=320 * MEGABYTE, partitions="label: gpt" + "\n,100M" * 3
    )
    steps = server.run(bmc=False)
    with server.spare.open("rb") as disk:
        assert b"EFI PART" not in os.pread(disk.fileno(), 512, 320 * MEGABYTE - 512)
    with boot(server.spare, guest=Guest(cpus=1)) as machine:
        machine.wait_until_off()
    assert report(server.spare)["complete"]
    steps |= server.run(bmc=False)

    expected = {
        "doctor": (1, "This host can be swept"),
        "system": (2, "holds the running system"),
        "member": (2, "holds the running system"),
        "small": (2, "it lacks device-mapper, raid1"),
        "journalled": (2, "ext4 with data=journal"),
        "mounted": (2, "is mounted"),
        "emptied": (2, "`D /tmp 1777 root root -` in /usr/lib/tmpfiles.d/tmp.conf"),
        "named": (2, "/etc/fstab, line 2: UUID="),
        "required": (1, "there is no device LABEL=gone"),
        "luks": (1, "safe is a LUKS volume"),
        "unasked": (2, "no terminal to ask on"),
        "write": (0, "written and verified"),
        "waiting": (0, "waiting", "0 boots"),
        "complete": (0, "complete", "1 boot in"),
        "whole": (2, "is a whole disk"),
        "uncollected": (2, "have not been collected"),
        "collect": (0, "Collected 1 attempt into"),
        "collected": (0, "written and verified"),
    }
    assert unmet(steps, expected) == {}
    server.check_unharmed()
