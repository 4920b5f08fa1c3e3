"""What `kmatrix system` refuses and what it tells, before it changes anything."""

import io
import struct
import sys

import pytest

from kmatrix.cli.main import main
from kmatrix.host.errors import Failure
from kmatrix.targets.system import services
from tests.md_superblock import superblock
from tests.unit.targets.system.fake_system import MATRIX, OTHER, USUAL

GRUB = f"""\
if [ "${{next_entry}}" ] ; then
   set default="${{next_entry}}"
else
   set default="@DEFAULT@"
fi
function savedefault {{
  saved_entry="${{chosen}}"
}}
menuentry 'Debian GNU/Linux' --class debian $menuentry_id_option 'simple-1' {{
	echo	'Loading Linux ...'
	linux	/@/boot/vmlinuz-{OTHER} root=UUID=1 ro
}}
submenu 'Advanced options' $menuentry_id_option 'advanced-1' {{
	menuentry 'With {OTHER}' $menuentry_id_option 'new-1' {{
		linux	/vmlinuz-{OTHER} root=UUID=1 ro
	}}
	menuentry 'With {USUAL}' $menuentry_id_option 'old-1' {{
		linux	/vmlinuz-{USUAL} root=UUID=1 ro
	}}
}}
menuentry 'Windows' {{
	chainloader +1
}}
menuentry 'Another Debian' {{
	linux /boot/vmlinuz-{USUAL} root=UUID=2
}}
"""


def test_a_dry_run_tells_all_and_changes_nothing(host, capsys, tmp_path):
    before = host.files()
    host.start(dry_run=True)
    told = " ".join(capsys.readouterr().out.split())
    for part in (
        "boot 8 times",
        "restarts at every boot",
        "on the network, with mitigations off",
        "about 9 min",
    ):
        assert part in told
    assert host.files() == before and not (tmp_path / "cache").exists() and not host.started


def test_it_asks(host, monkeypatch):
    assert "--yes" in host.refusal(confirmed=False)
    monkeypatch.setattr(sys, "stdin", type("Terminal", (io.StringIO,), {"isatty": lambda self: True})("no\n"))
    assert "the answer was not yes" in host.refusal(confirmed=False)


@pytest.mark.parametrize(
    "kernel", ['source = "debian:linux-source-6.12"', 'binary = "debian:linux-image-amd64"']
)
def test_other_kernels_are_refused_on_any_machine(tmp_path, capsys, kernel):
    (tmp_path / "matrix.toml").write_text(MATRIX.replace('binary = "host"', kernel))
    assert main(["system", str(tmp_path / "matrix.toml"), "-o", str(tmp_path / "results"), "--yes"]) == 2
    assert "`kmatrix deb" in capsys.readouterr().err and not (tmp_path / "results").exists()


@pytest.mark.parametrize(
    ("default", "saved", "told"),
    [
        ("1>1", "", ""),
        ("advanced-1>old-1", "", ""),
        ("${saved_entry}", f"saved_entry=Advanced options>With {USUAL}", ""),
        ("0", "", f"'Debian GNU/Linux' starts {OTHER}"),
        ("${saved_entry}", "", f"starts {OTHER}"),
        ("gone", "", f"starts {OTHER}"),
        ("1>1", "next_entry=0", f"starts {OTHER}"),
        ("0", "next_entry=1>1", f"starts {OTHER}"),
        ("Windows", "", "starts no Linux"),
        ("3", "", "has root=UUID=2, not root=UUID=1"),
    ],
)
def test_grubs_default_has_to_be_the_running_kernel(host, default, saved, told):
    host.write({"boot/grub/grub.cfg": GRUB.replace("@DEFAULT@", default), "boot/grub/grubenv": saved})
    assert told in host.refusal() if told else host.start(dry_run=True).entry_known


def test_fedoras_entries_come_newest_first(host):
    host.write({"boot/grub/grub.cfg": 'set default="${saved_entry}"\nblscfg\n'})
    for release in (USUAL, OTHER):
        host.write({f"boot/loader/entries/id-{release}.conf": f"title {release}\nlinux /vmlinuz-{release}\n"})
    assert f"starts {OTHER}" in host.refusal()
    host.write({"boot/grub/grubenv": f"saved_entry=id-{USUAL}"})
    assert "kernel-install copies" in host.refusal()
    host.write({"etc/kernel/cmdline": "root=UUID=1"})
    assert host.start(dry_run=True).entry_known


def test_an_unknown_boot_loader_is_warned_of(host, capsys):
    (host.root / "boot/grub/grub.cfg").unlink()
    host.start(dry_run=True)
    assert "boot loader is not one" in capsys.readouterr().err


def test_a_kernel_that_was_upgraded_since_the_boot_is_refused(host):
    host.install(USUAL, "#2 SMP")
    assert "upgraded since the last boot" in host.refusal()
    assert "another build" in host.refusal(MATRIX.replace('"host"', f'"installed:{USUAL}"'))


def mounted(host, point, kind, source="/dev/sdb"):
    lines = f"28 1 8:1 / / rw - ext4 /dev/sda1 rw\n29 28 8:16 / {point} rw - {kind} {source} rw"
    host.write({"proc/self/mountinfo": lines})


@pytest.mark.parametrize(
    ("kind", "source", "told"),
    [
        ("zfs", "tank/data", "no driver for zfs"),
        ("bcachefs", "/dev/sdb", "would convert the bcachefs at /data"),
    ],
)
def test_a_kernel_has_to_suit_the_file_systems(host, kind, source, told):
    mounted(host, "/data", kind, source)
    assert told in host.refusal()


def test_orphan_file_is_kept_from_an_old_usual_kernel(host):
    host.install(old := "5.10.0-9-amd64")
    host.write({"boot/grub/grub.cfg": f"linux /vmlinuz-{old}", "dev/sda1": ""})
    host.release = old
    assert host.start(dry_run=True)
    (host.root / "dev/sda1").write_bytes(bytes(1024 + 0x5C) + struct.pack("<I", 0x103C))
    assert "orphan_file" in host.refusal()


@pytest.mark.parametrize(
    ("release", "stored", "told"),
    [
        ("6.19.0-rc2", 0, "rejects every member"),
        ("6.12.9", 512, "cannot assemble /dev/md0"),
        ("6.19.3", 0, ""),
    ],
)
def test_a_kernel_has_to_suit_the_arrays(host, release, stored, told):
    host.install(release)
    host.write({"sys/block/md0/md/dev-sda1/state": "in_sync", "dev/sda1": ""})
    (host.root / "dev/sda1").write_bytes(bytes(4096) + superblock(0, block_size=stored))
    matrix = MATRIX.replace(OTHER, release)
    assert told in host.refusal(matrix) if told else host.start(matrix, dry_run=True)


@pytest.mark.parametrize(
    ("files", "told"),
    [
        ({"proc/sys/kernel/kexec_load_disabled": 1}, "kexec is switched off"),
        ({"run/systemd/container": "docker"}, "`kmatrix system` needs a machine that systemd runs"),
        ({"etc/fstab": "UUID=gone /data ext4 defaults 0 2"}, "emergency mode"),
        ({"sys/block/dm-0/dm/uuid": "CRYPT-LUKS2-1"}, "--attended"),
        ({"etc/tmpfiles.d/a.conf": "D /srv 755 root root -"}, "removed by `D /srv"),
        ({"srv/results/notes.txt": ""}, "holds other files"),
        ({"srv/results": ""}, "is not a folder"),
        ({"var/lib/kmatrix/system/store": ""}, "--cancel"),
        ({"etc/systemd/system/kmatrix-resume.service": ""}, "launch --cancel"),
        ({"var/lib/pacman/db.lck": ""}, "package manager"),
    ],
)
def test_an_unfit_host_is_refused(host, files, told):
    host.write(files)
    assert told in host.refusal()


def test_a_journal_that_others_can_read_is_refused(host):
    host.write({"srv/results/journal.bin": "text"})
    (host.results / "journal.bin").chmod(0o644)
    assert "not root's alone" in host.refusal()


def test_the_results_have_to_be_there_at_the_next_boot(host):
    host.write({"srv/x": ""})
    mounted(host, "/srv", "tmpfs", "tmpfs")
    assert "/srv is in memory" in host.refusal()
    mounted(host, "/srv", "ext4")
    assert "/srv is not in /etc/fstab" in host.refusal()
    host.shown["/srv"] = "FragmentPath=/run/systemd/generator/srv.mount"
    assert host.start(dry_run=True)


def test_a_kernel_needs_its_initramfs_and_a_trusted_signature(host):
    host.write({"sys/kernel/security/lockdown": "none [integrity]"})
    host.distrusted = [OTHER]
    assert f"trusts no key that signed {OTHER}" in host.refusal()
    (host.root / f"boot/initrd.img-{OTHER}").unlink()
    assert f"update-initramfs -c -k {OTHER}" in host.refusal()


def test_a_start_that_fails_halfway_leaves_no_unit(host, monkeypatch):
    install = services.install

    def fail(*arguments):
        install(*arguments)
        raise Failure("the disk is full")

    monkeypatch.setattr(services, "install", fail)
    with pytest.raises(Failure, match="the disk is full"):
        host.start()
    assert (host.left_behind(), host.started, host.target) == ([], False, None)


@pytest.mark.parametrize(
    ("driver", "state", "settings"),
    [
        ("iTCO_wdt.ko", "inactive", "KExecWatchdogSec=240\nRuntimeWatchdogSec=120\n"),
        ("iTCO_wdt.ko", "active", ""),
        ("other.ko", "inactive", ""),
    ],
)
def test_systemd_gets_the_watchdog_if_it_is_free_and_every_cell_can_feed_it(host, driver, state, settings):
    host.write(
        {f"sys/class/watchdog/watchdog0/{k}": v for k, v in {"identity": "iTCO_wdt", "state": state}.items()}
    )
    for release, module in ((USUAL, "iTCO_wdt.ko"), (OTHER, driver)):
        host.write({f"lib/modules/{release}/modules.dep": f"ext4.ko:\n{module}:"})
    assert host.start(dry_run=True).guard.settings == settings


def test_a_matrix_with_hosts_needs_this_ones_name(host):
    matrix = 'hosts = ["a", "b"]\n' + MATRIX
    assert "--host" in host.refusal(matrix)
    host.start(matrix, host="b")
    assert {boot.host for boot in host.run().recorded_boots} == {"b"}
