"""`profile` and `keep` under `kmatrix system`."""

import pytest

from kmatrix.formats.encoding.stacks import unfold
from kmatrix.results.opening import load_history
from tests.system.installed import prepared
from tests.system.installed.shop import NO_DATABASE, UNPROTECTED, Shop
from tests.system.launch.server import steps_in

MATRIX = """
profile = true
rounds = 1
workloads = ["nginx"]
[kernels.usual]
binary = "host"
[variants.nopti]
pti = false
[workload.nginx]
ready = "systemctl is-active --quiet nginx"
command = "wrk --threads 1 --connections 2 --timeout 60s --duration 3s http://localhost/ | tee wrk.log"
results = { format = "wrk" }
keep = ["*.log", "/etc/debian_version"]
"""
SCRIPT = """
case $boot in
1) up; program="python3 -I prepared/run.py"; start matrix.toml ;;
cell) ;;
*) step left-behind left_behind; off ;;
esac"""


@pytest.mark.optin
def test_a_service_is_profiled_and_files_are_kept(tmp_path):
    (tmp_path / "matrix.toml").write_text(MATRIX)
    prepared.prepare(tmp_path / "matrix.toml", tmp_path / "prepared")
    files, parameters = {"/root/prepared": tmp_path / "prepared"}, f"{UNPROTECTED} {NO_DATABASE}"
    shop = Shop(tmp_path, SCRIPT, {"matrix.toml": MATRIX}, files, parameters=parameters)
    assert steps_in(shop.run())["left-behind"] == (0, "")
    results = shop.fetch("/root/results")
    (boot,) = load_history(results).recorded_boots
    (profile,) = boot.profiles
    assert (boot.reason, profile.error, profile.by) == ("", "", ("Requests/sec", "Transfer/sec"))
    # nginx sends its page so, and is no process of the workload.
    assert any("sendfile" in name for stack in unfold(profile.stacks) for name in stack)
    (kept,) = results.glob("kept/*/nginx")
    assert "Requests/sec" in (kept / "wrk.log").read_text()
    assert (kept / "etc/debian_version").read_text().startswith("12")
