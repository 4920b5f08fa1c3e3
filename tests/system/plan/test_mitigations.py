"""The mitigation table against real kernels: Debian's 6.1 and 6.12, on an Intel and an AMD model."""

import pytest

from kmatrix.results.opening import load_history
from kmatrix.targets.qemu.guest import Guest
from tests.system import harness

COMMON = """
rounds = 1
workloads = ["look"]

[workload.look]
command = '''
echo @metric cpus $(nproc) n higher
echo @metric swappiness $(cat /proc/sys/vm/swappiness) n lower
'''

[kernels.6.1]
binary = "debian:linux-image-amd64"

[kernels.6.12]
binary = "debian:linux-image-6.12-amd64"
"""

INTEL = f"""
split = "leave-one-out"
split_among = ["mds"]
{COMMON}
[variants.default]
kernels = ["6.12"]

[variants.off]
mitigations = false

[variants.only-pti]
mitigations = false
pti = true

[variants.lacking]
spectre_v2 = "eibrs"
kernels = ["6.12"]

[variants.own]
spectre_v2 = "retpoline,lfence"
smt = false
fsgsbase = false
sysctl.vm.swappiness = 7
kernels = ["6.1"]

[mitigation.fsgsbase]
feature = true
off = "nofsgsbase"
flags = ["fsgsbase"]
"""

AMD = f"""
split = "one-at-a-time"
split_among = ["retbleed"]
{COMMON}
[variants.forced]
pti = true
retbleed = "unret"
kernels = ["6.12"]

[variants.unaffected]
mds = true
retbleed = false
kernels = ["6.1"]
"""


def sweep(folder, matrix, cpu):
    """Each cell's boot, on one core with two threads."""
    image = harness.build(folder, matrix)
    with harness.boot(image, "-smp", "2,threads=2", guest=Guest(cpu=cpu)) as machine:
        machine.wait_until_off()
    history = load_history(image)
    assert history.complete
    return {recorded.cell.name: recorded for recorded in history.recorded_boots}


def switched_on(boot):
    """Without the CPU's features and what the compiler put in."""
    others = ("smt", "tsx", "fsgsbase", "rethunk", "sls")
    return {name for name, state in boot.states.items() if state.status == "on" and name not in others}


def unverified(boots):
    return {name: boot.reason for name, boot in boots.items() if boot.status != "ok"}


def seen(boot, metric):
    """What the workload itself found, which does not rest on the verifier."""
    return next(m.values[0] for m in boot.measured[0].result.metrics if m.metric == metric)


@pytest.mark.slow
def test_on_intel(tmp_path):
    boots = sweep(tmp_path, INTEL, "Haswell-v4")
    assert list(unverified(boots)) == ["6.12/lacking"]
    assert "wanted eibrs, but it is on (retpoline)" in boots["6.12/lacking"].reason
    for kernel in ("6.1", "6.12"):
        assert switched_on(boots[f"{kernel}/off"]) == set()
        assert switched_on(boots[f"{kernel}/only-pti"]) == {"pti"}
    default, own = boots["6.12/default"], boots["6.1/own"]
    assert switched_on(default) >= {"pti", "retpoline", "mds"}
    assert switched_on(default) - switched_on(boots["6.12/without-buffers"]) == {"mds"}
    assert default.states["mds"].vulnerable
    assert (own.states["spectre_v2"].mode, own.states["retpoline"].status) == ("retpoline,lfence", "off")
    assert ("fsgsbase" in default.facts.cpu_flags, "fsgsbase" in own.facts.cpu_flags) == (True, False)
    assert (seen(default, "cpus"), seen(own, "cpus")) == (2, 1)
    assert (seen(default, "swappiness"), seen(own, "swappiness")) == (60, 7)


@pytest.mark.optin
def test_on_amd(tmp_path):
    boots = sweep(tmp_path, AMD, "EPYC-Rome")
    assert unverified(boots) == {"6.1/unaffected": "mds: wanted on, but it is not affected"}
    forced = boots["6.12/forced"]
    assert forced.facts.vulnerabilities["meltdown"] == "Not affected"
    assert switched_on(forced) >= {"pti", "retpoline", "retbleed"}
    assert forced.states["retbleed"].mode == "unret"
    assert switched_on(boots["6.12/only-returns"]) == {"retbleed", "srso"}
    assert switched_on(boots["6.12/all-off"]) == set()
    assert boots["6.1/unaffected"].states["retbleed"].status == "off"
