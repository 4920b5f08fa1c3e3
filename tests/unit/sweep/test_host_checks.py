from dataclasses import replace

import pytest

from kmatrix.cli.main import main
from kmatrix.host.errors import BadInput
from kmatrix.host.resources import resource
from kmatrix.sweep import doctor
from kmatrix.sweep.devices import Device
from kmatrix.sweep.write import check_device
from tests.unit.files import write_files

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


def test_write_refuses_a_plain_file(tmp_path, capsys):
    (tmp_path / "thesis").write_text("mine")
    assert main(["write", "x.img", str(tmp_path / "thesis"), "--yes", "--force"]) == 2
    assert "is not a disk" in capsys.readouterr().err


def test_doctor_finds_nothing_wrong_with_a_healthy_host(tmp_path):
    assert {finding.level for finding in doctor.sweeping(write_files(tmp_path, HEALTHY))} == {"ok"}


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (
            {doctor._SECURE_BOOT: "\x06\0\0\0\x01"},
            "cannot be swept. ok the CPU is x86-64: A CPU. no Secure Boot is on",
        ),
        ({"sys/kernel/security/lockdown": "none [integrity]"}, "note the kernel is locked down"),
        ({"proc/sys/kernel/kexec_load_disabled": 1}, "note kexec is switched off"),
        ({"proc/meminfo": "MemTotal: 200000 kB"}, "no it has 204.8 MB of memory"),
    ],
)
def test_doctor_names_what_is_in_the_way(tmp_path, files, said):
    findings = list(doctor.sweeping(write_files(tmp_path, HEALTHY | files)))
    assert said in " ".join(doctor.render({"be swept": findings}).split())


def test_doctor_names_the_package_of_a_missing_program(monkeypatch, capsys):
    monkeypatch.setenv("PATH", "/nowhere")
    assert main(["doctor"]) == 1
    said = " ".join(capsys.readouterr().out.split())
    assert "cannot emulate" in said
    assert "Install qemu-system-x86 on Debian or Ubuntu" in said


def test_a_console_that_qemu_cannot_show_is_refused_before_the_build(tmp_path, capsys):
    matrix = resource("examples/smoke.toml").read_text() + '\n[machine]\nconsole = "tty0"\n'
    (tmp_path / "matrix.toml").write_text(matrix)
    assert main(["smoke", str(tmp_path / "matrix.toml"), "-o", str(tmp_path / "out")]) == 2
    assert "could not be followed in QEMU" in capsys.readouterr().err
