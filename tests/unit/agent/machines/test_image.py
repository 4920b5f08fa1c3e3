import subprocess
import sys

import pytest

from kmatrix.agent.machines.image import choose
from kmatrix.linux.errors import Stop


def test_the_agent_refuses_to_run_outside_its_image():
    done = subprocess.run(
        [sys.executable, "-c", "from kmatrix.agent.main import main; main()"], capture_output=True
    )
    assert (done.returncode, b"only in its image" in done.stderr) == (2, True)


def test_only_a_single_copy_is_chosen():
    assert choose(["/dev/sdb"], ["/dev/sda", "/dev/sdb"], 9) == "/dev/sdb"
    with pytest.raises(Stop, match="/dev/sda and /dev/sdb hold the same image"):
        choose(["/dev/sda", "/dev/sdb"], [], 9)
