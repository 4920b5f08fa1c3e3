"""Hosts for the real Ansible and the real playbook. Each is a folder, which a program in ssh's place enters.

Bubblewrap lets a host write nowhere else, and the kmatrix that it is sent has no real `launch` or `system`.
Run as a program, this is `kmatrix` as a controller of such hosts.
"""

import json
import os
import shutil
import struct
import sys
import tempfile
import uuid
from pathlib import Path

from kmatrix.cli.main import main
from kmatrix.formats.journal import PARTITION_TYPE, frame
from kmatrix.formats.plan import Analysis, Plan
from kmatrix.formats.workloads import Workload
from kmatrix.targets.fleet import parcel
from tests.unit.report import made_up

MEGABYTE = 1 << 20
# A host with the file `away` misses one call, or every call if the file says "stay". The file `login`
# is its login shell, if it has one.
_SSH = """#!/bin/sh
for word; do address=${command:-}; command=$word; done
machine=$(dirname "$0")/$address
echo "$@" >"$(dirname "$0")/last-call"
if [ ! -d "$machine" ] || [ -e "$machine/away" ]; then
    grep -qs stay "$machine/away" || rm -f "$machine/away"
    echo "ssh: connect to host $address port 22: No route to host" >&2
    exit 255
fi
if [ -e "$machine/login" ]; then shell=/machine/login; else shell=/bin/sh; fi
exec bwrap --unshare-all --dev /dev --proc /proc SYSTEM \\
    --bind "$machine" /machine --bind "$machine/opt" /opt \\
    --bind "$machine/tmp" /tmp --ro-bind "$machine/boot_id" /proc/sys/kernel/random/boot_id \\
    --ro-bind "$machine/cmdline" /proc/cmdline --dir /etc PYTHON \\
    --clearenv --setenv PATH /machine/bin:/usr/bin:/bin --setenv HOME /tmp --chdir /tmp $shell -c "$command"
"""


def make_image(path, hosts=(), rounds=2, megabytes=4):
    """With a journal and a little data, and holes for the rest."""
    cells = tuple(map(made_up.cell, ("baseline", "second", "third")))
    workloads, analysis = (Workload("work", 60),), Analysis("baseline")
    plan = Plan("image", 1, rounds, cells, workloads, analysis=analysis, hosts=tuple(hosts))
    start = (megabytes - 2) * MEGABYTE
    table = struct.pack("<4xB3xII48x", PARTITION_TYPE, start // 512, 4096) + b"\x55\xaa"
    with path.open("wb") as file:
        file.truncate(megabytes * MEGABYTE)
        for offset, data in ((446, table), (4096, b"kernel"), (start, 2 * frame(plan))):
            os.pwrite(file.fileno(), data, offset)
    return path


class StandIns:
    def __init__(self, folder):
        self.folder, self.inventory, self.hosts = folder / "machines", folder / "inventory.json", {}
        self.folder.mkdir()
        python = os.path.realpath(sys.executable)
        system = " ".join(f"--ro-bind-try /{name} /{name}" for name in ("usr", "bin", "lib", "lib64"))
        # The Python of this machine may lie in a folder that a host has its own of.
        own = f'--ro-bind "{sys.base_prefix}" /python' if sys.base_prefix != "/usr" else ""
        self._python = python.replace(os.path.realpath(sys.base_prefix), "/python") if own else python
        own += " --ro-bind-try /etc/ld.so.cache /etc/ld.so.cache"
        self.ssh = self.folder / "ssh"
        self.ssh.write_text(_SSH.replace("SYSTEM", system).replace("PYTHON", own))
        self.ssh.chmod(0o755)

    def add(self, name, machine=None, **variables):
        """Returns its folder. `machine` is that of another name."""
        if not machine:
            machine = self.folder / f"machine{len(self.hosts)}"
            for inside in ("opt", "tmp", "bin"):
                (machine / inside).mkdir(parents=True)
            (machine / "boot_id").write_text(f"{uuid.uuid4()}\n")
            (machine / "cmdline").write_text("ro quiet\n")
            (machine / "bin/systemctl").symlink_to("/bin/echo")
            (machine / "bin/python3").symlink_to(self._python)
        self.hosts[name] = {"ansible_host": machine.name, **variables}
        settings = {
            "ansible_ssh_executable": str(self.ssh),
            "ansible_ssh_transfer_method": "piped",
            "ansible_ssh_args": "",
            "ansible_pipelining": True,
            "ansible_remote_tmp": "/tmp/ansible",
            "ansible_python_interpreter": "/machine/bin/python3",
        }
        self.inventory.write_text(json.dumps({"all": {"vars": settings, "hosts": self.hosts}}))
        return machine


def deeds(machine):
    return (machine / "deeds").read_text().split() if (machine / "deeds").exists() else []


def harmless_program(folder):
    """As `parcel.program`, and smaller."""
    needless = shutil.ignore_patterns(
        "data", "report", "image", "kernels", "packs", "plan", "initramfs", "cli"
    )
    copy = shutil.copytree(parcel.PACKAGE, folder / "kmatrix", ignore=needless)
    shutil.copy(Path(__file__).with_name("fake_launch.py"), copy / "targets/launch/start.py")
    (copy / "targets/system/start.py").unlink()
    return {"kmatrix": copy}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        parcel.program = lambda: harmless_program(Path(scratch))
        sys.exit(main())
