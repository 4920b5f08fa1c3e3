"""Running, interrupting and resuming a sweep of Debian's ready-made kernels."""

import signal
import subprocess
from pathlib import Path

from kmatrix.host.cache import file_digest
from kmatrix.targets.qemu.guest import Guest
from tests.system.harness import KMATRIX, STOCK, boot, build, kmatrix, report, sweep

TWO_KERNELS = f"""
rounds = 1
workloads = ["hello"]
{STOCK}
[kernels.newer]
binary = "debian:linux-image-6.12-amd64"
[variants.empty]
[workload.hello]
command = "true"
"""


def processes_with(image):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [path] * (str(image).encode() in path.read_bytes())
        except OSError:
            continue
    return found


def test_an_interrupted_sweep_resumes_and_a_complete_one_changes_nothing(tmp_path):
    image = build(tmp_path, TWO_KERNELS)
    command = [KMATRIX, "qemu", image, "--cpu=Haswell-v4", "--cpus=1", "--firmware=uefi", "--disk=usb"]
    # A shell makes its background jobs ignore Ctrl-C, and these tests may be one.
    with subprocess.Popen(
        ["env", "--default-signal=INT", *command], stderr=subprocess.PIPE, text=True
    ) as running:
        assert next(line for line in running.stderr if line.startswith("boot 2 of 2")).endswith(" left\n")
        assert len(processes_with(image)) == 2
        running.send_signal(signal.SIGINT)
        assert running.wait() == 130
    assert not processes_with(image)
    assert not report(image)["complete"]

    boots = [boot for boot in sweep(image, "--cpus", 1)["boots"] if boot["status"] == "ok"]
    assert sorted(boot["release"].split(".")[1] for boot in boots) == ["1", "12"]
    # Meltdown affects this CPU, so a variant that asks for nothing gets PTI.
    assert all(boot["active"]["pti"] for boot in boots)

    before = file_digest(image)
    with boot(image, guest=Guest(cpus=1)) as machine:
        assert "the sweep is complete" in machine.wait_until_off()
    assert file_digest(image) == before


def test_a_silent_guest_is_given_up_with_a_message(tmp_path):
    image = build(tmp_path, TWO_KERNELS)
    with image.open("r+b") as file:
        file.write(b"\xfa\xf4\xeb\xfd")  # interrupts off, halt
    done = kmatrix("qemu", image, "--cpu=qemu64", "--patience=2", status=1)
    assert "the guest has been silent for 2 s" in done.stderr
    assert not processes_with(image)
