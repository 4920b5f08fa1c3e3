import shutil
import subprocess
import sys

import pytest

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
