"""Each workload meets the kernel as it was planned, or does not count. One boot shows all of it."""

import pytest

from kmatrix.results.opening import load_history
from tests.system.harness import STOCK, build, kmatrix

LOOK = """
echo @note state $(cat /proc/sys/vm/swappiness /proc/sys/vm/dirty_ratio /sys/class/net/lo/mtu; nproc)
echo "@note huge $(cat /sys/kernel/mm/transparent_hugepage/enabled)"
mount -t debugfs none /sys/kernel/debug
cd /sys/kernel/debug/sched
echo @note scheduler $(cat migration_cost_ns preempt; grep -o '[A-Z_]*WAKEUP_PREEMPTION' features)
"""
MATRIX = f"""
rounds = 1
workloads = ["first", "tune", "second", "drivers", "lock", "third"]
{STOCK}
[variants.tuned]
cmdline = "transparent_hugepages=never nopti virtio-blk.queue_depth=32 for_the_workload"
[sysctl]
vm.swappiness = 7
vm.drop_caches = 3
net.ipv4.tcp_fastopen = "0x3"
net.ipv4.ip_local_reserved_ports = "8080,8081"
[workload.tune]
command = '''
echo 99 >/proc/sys/vm/swappiness
echo 1000000 >/proc/sys/vm/dirty_bytes
echo 0 >/sys/devices/system/cpu/cpu1/online
echo madvise >/sys/kernel/mm/transparent_hugepage/enabled
ip link set lo mtu 1500
mount -t debugfs none /mnt
echo 7 >/mnt/sched/migration_cost_ns
echo full >/mnt/sched/preempt
echo NO_WAKEUP_PREEMPTION >/mnt/sched/features
{LOOK}'''
[workload.drivers]
command = '''
echo @note options $(cat /sys/module/virtio_blk/parameters/queue_depth)
mount -t squashfs /dev/null /mnt || true
echo @note requested $(grep -c squashfs /proc/filesystems)
echo @note loopback $(ip -o -4 address show lo up | grep -o 'inet [^ ]*')
echo @note loaded $(cut -d ' ' -f 1 /proc/modules | sort | grep -v ^virtio)
'''
[workload.lock]
command = "echo 1 >/proc/sys/kernel/modules_disabled"
""" + "".join(f"[workload.{name}]\ncommand = '''{LOOK}'''\n" for name in ("first", "second", "third"))


@pytest.fixture(scope="module")
def boot(tmp_path_factory):
    image = build(tmp_path_factory.mktemp("state"), MATRIX)
    kmatrix("qemu", image, "--cpu=Haswell-v4", status=1)
    (recorded,) = load_history(image).recorded_boots
    return recorded


@pytest.fixture
def results(boot):
    return {measured.result.workload: measured.result for measured in boot.measured}


def test_sysctls_count_in_any_spelling_that_the_kernel_takes(boot):
    assert (boot.status, boot.reason) == ("ok", "")


def test_parameters_that_the_kernel_does_not_know_are_named(boot):
    assert boot.unknown_parameters == ("transparent_hugepages=never", "for_the_workload")
    assert {"transparent_hugepages", "for_the_workload"} <= set(boot.facts.handed_to_init)


def test_modules_come_with_their_options_and_when_the_kernel_asks(results):
    notes = results["drivers"].notes
    assert (notes["options"], notes["requested"], notes["loopback"]) == ("32", "1", "inet 127.0.0.1/8")
    assert {"msr", "ramoops", "i6300esb", "iTCO_wdt", "crc32c_intel"} <= set(notes["loaded"].split())


def test_what_a_workload_set_is_put_back(results):
    assert results["tune"].notes["state"] == "99 0 1500 1"
    assert results["tune"].notes["huge"] != results["first"].notes["huge"]
    assert results["tune"].notes["scheduler"] == "7 none voluntary (full) NO_WAKEUP_PREEMPTION"
    assert results["first"].notes["scheduler"] == "500000 none (voluntary) full WAKEUP_PREEMPTION"
    assert results["first"].notes["state"] == "7 20 65536 2"
    assert results["second"].notes == results["first"].notes
    assert [name for name, result in results.items() if "restored" in result.notes] == ["tune"]


def test_nothing_counts_after_a_change_that_cannot_be_put_back(results):
    assert (results["lock"].error, results["third"].metrics) == ("", ())
    assert "lock changed kernel.modules_disabled" in results["third"].error
