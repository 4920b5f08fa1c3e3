"""Debian guests that Ansible reaches over real SSH, on ports of the loopback address, and their controller.

A guest has Python and nothing of kmatrix, and can reach no other machine.
"""

import compileall
import contextlib
import json
import os
import re
import subprocess
import tempfile
import threading
import time
import uuid
from pathlib import Path

from kmatrix.host import process
from kmatrix.host.files import PACKAGE
from kmatrix.targets.qemu.guest import Guest, attach
from tests.files import write_files
from tests.system.debian_guest import make_guest
from tests.system.harness import KMATRIX, boot
from tests.system.launch.server import FUSE as SERVERS_FUSE

FUSE = SERVERS_FUSE.replace("/dev/vdc", "/dev/vdb")
# Only a guest that is lost takes this long, even on a busy machine.
PATIENCE = 3600
_SCRIPT = """
id deploy >/dev/null 2>&1 || useradd --create-home --password '*' deploy
systemctl start systemd-networkd
echo "kmatrix: the host is up"
"""
_SETTINGS = {
    "systemd/network/fleet.network": "[Match]\nName=e*\n[Network]\nAddress=10.0.2.15/24\n",
    "ssh/sshd_config.d/fleet.conf": "AuthorizedKeysFile /etc/ssh/fleet.pub\nLoginGraceTime 600\n",
    "sudoers.d/fleet": "Defaults !fqdn\ndeploy ALL=(ALL) NOPASSWD: ALL\n",
}
_LISTING = "find /opt /etc /var/lib /root /home /tmp /var/tmp -path '*kmatrix*'"


class Guests:
    def __init__(self, folder, fuses, parameters, threads=1):
        """`fuses` has, by each host's name, what its workload `fuse` does in one boot after the other."""
        self.folder, self.ports, self._fuses, self._threads = folder, {}, fuses, threads
        write_files(folder / "etc", _SETTINGS)
        for key in (folder / "key", folder / "etc/ssh/ssh_host_ed25519_key"):
            process.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key])
        (folder / "key.pub").rename(folder / "etc/ssh/fleet.pub")
        files, packages = {"/etc": f"{folder}/etc/."}, ("python3", "openssh-server", "sudo")
        # On a busy machine the kernel takes its timer for broken.
        parameters += " no_timer_check"
        disk = make_guest(folder / "debian.img", _SCRIPT, files, packages, parameters=parameters)
        for name, fuse in fuses.items():
            process.run(["cp", "--sparse=always", disk, folder / f"{name}.img"])
            (folder / f"{name}.fuse").write_bytes(fuse.encode().ljust(1 << 20, b"\0"))
        disk.unlink()
        # pip does this when it installs, and an emulated Python takes long over it.
        compileall.compile_dir(PACKAGE, quiet=1)

    @contextlib.contextmanager
    def running(self):
        with contextlib.ExitStack() as stack:
            self.machines = {name: stack.enter_context(self._power_on(name)) for name in self._fuses}
            for name, machine in self.machines.items():
                machine.wait_for("kmatrix: the host is up")
                threading.Thread(
                    target=_drain, args=[machine, self.folder / f"{name}.log"], daemon=True
                ).start()
                table = machine.ask("human-monitor-command", **{"command-line": "info usernet"})
                self.ports[name] = int(re.search(r"HOST_FORWARD\]\s+\d+\s+127.0.0.1\s+(\d+)", table)[1])
            self._write_settings(stack.enter_context(tempfile.TemporaryDirectory()))
            yield self

    def _power_on(self, name):
        command = Guest(cpus=self._threads).machine()
        command[command.index("-smp") + 1] += f",threads={self._threads}"
        command += attach(self.folder / f"{name}.img", "virtio", "root", boot=True)
        command += attach(self.folder / f"{name}.fuse", "virtio", "fuse")
        command += ["-netdev", "user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:0-10.0.2.15:22"]
        command += ["-device", "virtio-net-pci,netdev=net,romfile=", "-uuid", str(uuid.uuid4())]
        return boot(self.folder / f"{name}.img", command=command)

    def _write_settings(self, sockets):
        """The last host is entered as an ordinary user, who becomes root."""
        key = (self.folder / "etc/ssh/ssh_host_ed25519_key.pub").read_text()
        hosts = {name: {"ansible_port": port, "ansible_user": "root"} for name, port in self.ports.items()}
        hosts[list(hosts)[-1]] |= {"ansible_user": "deploy", "ansible_become": True}
        shared = {"ansible_host": "127.0.0.1", "ansible_python_interpreter": "/usr/bin/python3"}
        texts = {
            "inventory.json": json.dumps({"all": {"vars": shared, "hosts": hosts}}),
            "known_hosts": "".join(f"[127.0.0.1]:{port} {key}" for port in self.ports.values()),
            "ssh_config": "IdentityFile key\nIdentitiesOnly yes\nUserKnownHostsFile known_hosts\n",
            "ansible.cfg": (
                "[defaults]\ntimeout = 60\nlocal_tmp = ansible-tmp\n[ssh_connection]\npipelining = true\n"
                f"ssh_common_args = -F ssh_config\ncontrol_path_dir = {sockets}\n"
            ),
        }
        write_files(self.folder, texts)

    @contextlib.contextmanager
    def controller(self, *arguments):
        """Leaving the block kills it. What it prints is added to `said`."""
        command = [KMATRIX, "fleet", *arguments, "-i", "inventory.json", "-o", "results"]
        environment = {key: text for key, text in os.environ.items() if not key.startswith("ANSIBLE_")}
        with (self.folder / "controller.log").open("a") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            with subprocess.Popen(command, cwd=self.folder, env=environment, **streams) as child:
                try:
                    yield child
                finally:
                    child.kill()

    @property
    def said(self):
        return Path(self.folder, "controller.log").read_text()

    def wait_until_said(self, child, pattern):
        give_up = time.monotonic() + 2 * PATIENCE
        while not re.search(pattern, self.said):
            assert child.poll() is None and time.monotonic() < give_up, self.said
            time.sleep(0.2)

    def left_behind(self, name):
        """With the kernel's command line, if it is not the usual one."""
        script = f"{_LISTING}; grep kmatrix /proc/cmdline; true"
        ssh = ["ssh", "-F", "ssh_config", "-p", str(self.ports[name]), "root@127.0.0.1", script]
        return process.output(ssh, cwd=self.folder)


def _drain(machine, path):
    """QEMU would stop at a full pipe."""
    with contextlib.suppress(ValueError), path.open("wb", 0) as log:  # it is closed when the power is cut
        while data := os.read(machine.qemu.stdout.fileno(), 65536):
            log.write(data)
