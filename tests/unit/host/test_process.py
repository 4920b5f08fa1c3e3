import gc
import os
import select
import signal
import subprocess
import sys

from kmatrix.host import process

PARENT = """
import sys
from kmatrix.host import process
with process.start(["sh", "-c", "sh -c 'echo $$; exec sleep 60' & wait"], stdout=sys.stdout) as child:
    child.wait()
"""


def test_a_grandchild_dies_when_kmatrix_is_killed():
    with subprocess.Popen([sys.executable, "-c", PARENT], stdout=subprocess.PIPE) as parent:
        grandchild = os.pidfd_open(int(parent.stdout.readline()))
        parent.kill()
    ended = select.select([grandchild], [], [], 20)[0]
    if not ended:
        signal.pidfd_send_signal(grandchild, signal.SIGKILL)
    os.close(grandchild)
    assert ended


def test_one_childs_end_leaves_another_alone_and_no_descriptor_open():
    gc.collect()  # or a file that an earlier test left open may be closed meanwhile
    before = os.listdir("/proc/self/fd")
    with process.start(["cat"], stdin=subprocess.PIPE) as first:
        assert process.output(["echo", "second"]) == "second\n"
        assert first.communicate(b"first")[0] == b"first"
    assert os.listdir("/proc/self/fd") == before
