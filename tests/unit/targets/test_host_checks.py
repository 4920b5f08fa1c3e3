from dataclasses import replace

import pytest

from kmatrix.cli.main import main
from kmatrix.host.errors import BadInput
from kmatrix.targets import doctor
from kmatrix.targets.launch.host_checks import SECURE_BOOT
from kmatrix.targets.stick import references
from kmatrix.targets.stick.devices import Device, Volume
from kmatrix.targets.stick.write import check_device
from tests.files import write_files
from tests.unit.fake_root import fake_root

STICK = Device("/dev/sdx", "disk", 8_000_000_000, 512, False, "A stick", (), ())
PART = replace(STICK, path="/dev/sdx1", kind="part")
HEALTHY = {
    "proc/cpuinfo": "model name: A CPU\nflags: lm sse2",
    "proc/meminfo": "MemTotal: 8000000 kB",
    "sys/kernel/kexec_loaded": 0,
    "sys/class/watchdog/watchdog0/identity": "iTCO_wdt",
}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"children": (replace(PART, mounts=("/media/photos",)),)},
            "is mounted: /dev/sdx1 is in use as /media",
        ),
        ({"children": (replace(PART, mounts=("[SWAP]",)),)}, "holds the running system"),
        (
            {"children": (replace(PART, children=(replace(PART, kind="lvm", mounts=("/",)),)),)},
            "running system",
        ),
        (
            {"children": (replace(PART, children=(replace(PART, path="/dev/md0", kind="raid1"),)),)},
            "/dev/md0",
        ),
        ({"children": (replace(PART, content="linux_raid_member host:0"),)}, "belongs to an array"),
        ({"read_only": True}, "write-protected"),
        ({"size": 50_000_000}, "has 50.0 MB, and the image needs 100.0 MB"),
        ({"sector": 4096}, "sectors of 4096 bytes"),
    ],
)
def test_write_refuses_a_disk(changes, message):
    check_device(replace(STICK, children=(PART,)), 100_000_000)
    with pytest.raises(BadInput, match=message):
        check_device(replace(STICK, **changes), 100_000_000)


SPARE = Volume(
    "/dev/sdx1",
    "8:113",
    "ext4",
    {"UUID": "0f-ab", "LABEL": "my data", "PARTUUID": "77-01", "PARTLABEL": "spare"},
)


@pytest.fixture
def root(tmp_path, monkeypatch):
    return fake_root(monkeypatch, tmp_path)


def naming_the_spare(root, files):
    (root / "dev/disk/by-id").mkdir(parents=True)
    (root / "dev/disk/by-id/ata-X-part1").symlink_to("../../sdx1")
    write_files(root, files)
    return references.naming([SPARE])


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("etc/fstab", "/dev/sdx1 /data ext4 defaults 0 2"),
        ("etc/fstab", "UUID=0F-AB /data ext4 nofail"),
        ("etc/fstab", r"LABEL=my\040data /data"),
        ("etc/fstab", 'PARTUUID="77-01" none swap sw'),
        ("etc/fstab", "PARTLABEL=spare /data ext4"),
        ("etc/fstab", "ID=ata-X-part1 /data ext4"),
        ("etc/fstab", "/dev/disk/by-id/ata-X-part1 /data ext4"),
        ("etc/fstab", "/dev/sda3 /data xfs logdev=/dev/sdx1"),
        ("etc/crypttab", "swap PARTUUID=77-01 /dev/urandom swap"),
        ("etc/crypttab", "home /dev/sda3 /key:UUID=0f-ab luks"),
        ("etc/systemd/system/data.mount", "What=/dev/disk/by-id/ata-X-part1"),
        ("usr/lib/systemd/system/dev-sdx1.swap", "What = /dev/sdx1"),
        ("proc/cmdline", "resume=8:113"),
        ("etc/default/grub.d/x.cfg", "resume=UUID=0f-ab"),
        ("etc/initramfs-tools/conf.d/resume", "RESUME=/dev/sdx1"),
    ],
)
@pytest.mark.parametrize("mounts", [(), ("/data",)])
def test_write_refuses_what_the_next_boot_looks_for_and_names_the_line(root, file, line, mounts):
    named = naming_the_spare(root, {file: f"# {line}\n{line}\n"})
    with pytest.raises(BadInput) as caught:
        check_device(replace(STICK, children=(replace(PART, mounts=mounts),)), 1, named)
    assert str(caught.value).splitlines()[1:] == [f"  /{file}, line 2: {line}"]


def test_lines_that_name_other_devices_or_are_overridden_do_not_count(root):
    files = {
        "etc/fstab": "/dev/sdx10 /a ext4\nLABEL=my /b ext4\nspare /c tmpfs\nUUID= /d ext4\n\n",
        "proc/cmdline": "noresume xresume=/dev/sdx1",
        "usr/lib/systemd/system/a.mount": "What=/dev/sdx1",
        "etc/systemd/system/a.mount.d/other.conf": "What=/dev/sdy1",
    }
    assert naming_the_spare(root, files) == []


def test_of_a_command_line_only_resume_is_shown(root):
    files = {"etc/default/grub": 'GRUB_CMDLINE_LINUX="x=hunter2 resume=/dev/sdx1"'}
    assert list(map(str, naming_the_spare(root, files))) == ["/etc/default/grub, line 1: resume=/dev/sdx1"]


def test_write_refuses_a_plain_file(tmp_path, capsys):
    (tmp_path / "thesis").write_text("mine")
    assert main(["write", "x.img", str(tmp_path / "thesis"), "--yes", "--force"]) == 2
    assert "is not a disk" in capsys.readouterr().err


def test_doctor_finds_nothing_wrong_with_a_healthy_host(root):
    write_files(root, HEALTHY)
    assert {finding.level for finding in doctor.sweeping()} == {"ok"}


@pytest.mark.parametrize(("driver", "counts"), [("ipmi_si", True), ("ipmi_ssif", False)])
def test_doctor_counts_a_controller_only_where_an_image_can_reach_it(root, driver, counts):
    write_files(root, HEALTHY | {"sys/class/ipmi/ipmi0/device/uevent": ""})
    (root / "sys/class/ipmi/ipmi0/device/driver").symlink_to(driver)
    assert any("IPMI" in finding.text for finding in doctor.sweeping()) == counts


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (
            {SECURE_BOOT[1:]: "\x06\0\0\0\x01"},
            "can be swept. ok the CPU is x86-64: A CPU. note Secure Boot is on, and can stay on",
        ),
        ({"sys/kernel/security/lockdown": "none [integrity]"}, "so `launch` takes only signed kernels"),
        (
            {
                "sys/kernel/security/lockdown": "[integrity]",
                "proc/keys": "1f I--- 1 perm asymmetri Fedora CA",
            },
            "does not trust Debian's kernels",
        ),
        (
            {
                SECURE_BOOT[1:]: "\x01",
                doctor._TRUSTED_BY_FIRMWARE[1:]: "Microsoft Windows Production PCA 2011",
            },
            'allow the "Microsoft 3rd party UEFI CA"',
        ),
        ({"proc/meminfo": "MemTotal: 200000 kB"}, "no it has 204.8 MB of memory"),
    ],
)
def test_doctor_names_what_is_in_the_way(root, files, said):
    write_files(root, HEALTHY | files)
    findings = list(doctor.sweeping())
    assert said in " ".join(doctor.render({"be swept": findings}, "").split())


def test_doctor_names_the_package_of_a_missing_program(monkeypatch, capsys):
    monkeypatch.setenv("PATH", "/nowhere")
    assert main(["doctor"]) == 1
    said = " ".join(capsys.readouterr().out.split())
    assert "cannot emulate" in said
    assert "Install qemu-system-x86 on Debian or Ubuntu" in said
