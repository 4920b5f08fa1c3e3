"""apt in a Debian guest installs an -insecure kernel from the repository, and the guest boots it."""

import re

import pytest

from kmatrix.targets.qemu.guest import Guest
from tests.system import harness
from tests.system.debian_guest import make_guest
from tests.unit.kernels.signing import signing_key

MATRIX = """
workloads = ["syscall"]
[kernels.lts]
source = "debian:linux-source-6.12"
config = "qemu"
[variants.insecure]
pti = false
retpoline = false
compile_out = true
"""
SCRIPT = """
cd /sys/devices/system/cpu/vulnerabilities
echo "RUNNING $(uname -r) | $(cat meltdown) | $(cat spectre_v2) | $(cat /proc/cmdline)"
if [ -e /root/tried ]; then
    echo "INSTALLED $(ls /boot/vmlinuz-* /lib/modules/"$(uname -r)"/build/Module.symvers | xargs)"
    poweroff
    exit
fi
touch /root/tried
echo 'deb [signed-by=/srv/kernels/key.asc] file:/srv/kernels ./' >/etc/apt/sources.list
apt-get update && apt-get install -y linux-image-kmatrix-lts-insecure linux-headers-kmatrix-lts-insecure
reboot
"""


@pytest.mark.optin
def test_a_debian_guest_installs_and_boots_the_insecure_package(tmp_path):
    (tmp_path / "matrix.toml").write_text(MATRIX)
    with signing_key() as key:
        harness.kmatrix("deb", tmp_path / "matrix.toml", "-o", tmp_path / "kernels", "--sign", key)
    disk = make_guest(tmp_path / "debian.img", SCRIPT, {"/srv/kernels": tmp_path / "kernels"})
    with harness.boot(disk, guest=Guest(cpus=1)) as machine:
        text = machine.wait_until_off()

    before, after = (line.split(" | ") for line in re.findall(r"RUNNING (.*)", text))
    assert before[0].endswith("-cloud-amd64") and before[1] == "Mitigation: PTI", text
    assert after[0].endswith("-lts-insecure") and after[1] == "Vulnerable", text
    assert after[2].startswith("Vulnerable")
    assert "DEFAULT boot entry" in text and f"apt purge linux-image-{after[0]}" in text
    assert "nospectre_v2" in after[3].split() and "nospectre_v2" not in before[3]
    installed = re.search(r"INSTALLED (.*)", text)[1].split()
    assert f"/boot/vmlinuz-{before[0]}" in installed
    assert f"/lib/modules/{after[0]}/build/Module.symvers" in installed
