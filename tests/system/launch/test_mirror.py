"""The one launch that CI boots: from a host on RAID1 into a sweep, and back."""

import pytest

from kmatrix.results.opening import load_history, open_journal
from tests.system.harness import STOCK
from tests.system.launch.server import LEFT_BEHIND, ONE_VARIANT, Server, image_in, steps_in

pytestmark = pytest.mark.slow

IMAGE = "/root/sweep.img"
# The workload tells whether the driver had started the controller's timer by itself.
MATRIX = f"""
rounds = 1
workloads = ["one"]
{STOCK}{ONE_VARIANT}
[workload.one]
command = "dmesg | grep -q 'IPMI Watchdog: Starting now'"
"""


def test_a_sweep_on_raid1_writes_both_halves_and_neither_superblock(tmp_path):
    first = f"launch launch kmatrix launch {IMAGE} --yes"
    last = f"step array cat /proc/mdstat\n{LEFT_BEHIND}\noff"
    server = Server(tmp_path, [first, last], {IMAGE: image_in(tmp_path / "image", MATRIX)})
    # kexec is no reset, so QEMU ends just where the sweep does.
    with server.power_on("-no-reboot", bmc=True) as machine:
        machine.wait_for("the launcher of image")
        as_the_host_left_it = server.metadata()
        console = machine.wait_until_off()

    assert "RAID1 of vda1 and vdb1" in steps_in(console)["launch"][1]
    assert server.metadata() == as_the_host_left_it
    assert server.halves_agree()
    swept = server.fetch(IMAGE, tmp_path / "swept.img")
    history = load_history(swept)
    assert history.complete
    assert [(recorded.status, recorded.measured[0].result.error) for recorded in history.recorded_boots] == [
        ("ok", "")
    ]

    with open_journal(swept) as journal:
        server.lose_write(0, IMAGE, journal.start + list(journal.entries())[-1].offset)
    assert not server.halves_agree()
    steps = server.run(bmc=True)

    assert "[2/2] [UU]" in steps["array"][1] and "resync" not in steps["array"][1]
    assert steps["left-behind"] == (0, "")
    server.check_unharmed()
    assert server.fetch(IMAGE, tmp_path / "after.img").read_bytes() == swept.read_bytes()
