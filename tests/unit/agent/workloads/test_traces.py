import shutil
import subprocess
import sys

import pytest

from kmatrix.agent.workloads import traces
from kmatrix.linux import sysfs

INSIDE = """
import subprocess, sys
from kmatrix.agent.workloads import traces

def tc(*words):
    subprocess.run([sys.argv[1], "qdisc", *words], check=True)

with traces.queueing_disciplines():
    tc("add", "dev", "lo", "root", "pfifo")
    tc("show", "dev", "lo")
print("after", flush=True)
tc("show", "dev", "lo")
"""


def test_a_queueing_discipline_on_loopback_is_removed():
    own_network = ["unshare", "--map-root-user", "--net"]
    tc = shutil.which("tc", path="/usr/sbin:/sbin:/usr/bin")
    if not tc or subprocess.run([*own_network, tc, "qdisc", "add", "dev", "lo", "root", "pfifo"]).returncode:
        pytest.skip("this needs tc, and a network namespace with queueing disciplines")
    printed = subprocess.check_output([*own_network, sys.executable, "-c", INSIDE, tc], text=True)
    assert ["pfifo" in part for part in printed.split("after")] == [True, False]


def test_mounts_are_found_under_their_real_names(tmp_path, monkeypatch):
    monkeypatch.setattr(sysfs, "ROOT", str(tmp_path))
    (tmp_path / "proc/self").mkdir(parents=True)
    lines = [r"a /my\040work/a\040b tmpfs rw 0 0", r"b /my\040workshop ext4 rw 0 0"]
    (tmp_path / "proc/self/mounts").write_text("\n".join(lines))
    assert traces.mounts_below("/my work") == [("/my work/a b", "tmpfs")]
