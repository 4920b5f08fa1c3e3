"""An image of the first release assembles the host's array in each of its kernels."""

import pytest

from kmatrix.formats.plan import KernelInfo
from tests.unit.targets.launch.fake_host import ARRAY, guarded, refused


def with_cell(host, kernel, **changes):
    host.build([guarded("a", info=kernel)], **changes)


def launches(host):
    host.launch()
    return host.deeds[-1] == "leave"


@pytest.mark.parametrize(
    "kernel",
    [
        KernelInfo("6.19.0-rc1"),
        KernelInfo("6.19.0-061900rc3-generic"),
        KernelInfo("6.19-amd64", "#1 SMP Debian 6.19~rc2-1~exp1"),
        KernelInfo("6.18.0-rc4-next-20251112"),
        KernelInfo("6.18.0", origin={"source": "git:/src/linux#master"}),
    ],
)
def test_a_kernel_that_may_change_the_superblocks_is_kept_off_an_array(host, kernel):
    with_cell(host, kernel, agent=0)
    said = refused(host, dry_run=True)
    assert f"k/a ({kernel.release}) may change the superblocks" in said and "Build the image again" in said
    with_cell(host, kernel)
    assert launches(host)


def test_so_is_such_a_launcher_but_a_plain_partition_takes_it(host):
    host.build(agent=0, launcher_release="6.19.0-rc2")
    assert "the launcher (6.19.0-rc2) may change the superblocks" in refused(host)
    host.mount("8:2")
    host.link("dev/sda2", host.image)
    assert launches(host)


@pytest.mark.parametrize("release", ["4.15.0", "6.12.9-rc1", "6.18.3", "6.19.0-rc4", "6.19.0", "7.0.0-rc1"])
def test_other_kernels_go_and_get_the_ipmi_timer_started(host, release):
    with_cell(host, KernelInfo(release), agent=0)
    assert launches(host)
    assert "ipmi_watchdog.start_now=1" in set(host.cmdline.split()) & set(host.launch_info.parameters)


def test_an_array_that_linux_6_19_made(host):
    host.superblock = {"block_size": 512}
    with_cell(host, KernelInfo("6.12.1"), agent=0, launcher_release="7.0.1")
    assert "k/a (6.12.1) cannot read the superblocks" in refused(host, dry_run=True)
    with_cell(host, KernelInfo("6.12.1"))
    assert launches(host)


def test_a_lockless_bitmap(host):
    host.write({f"{ARRAY}/md/bitmap_type": "none bitmap [llbitmap]"})
    host.build(agent=0)
    assert "lockless bitmap" in refused(host, dry_run=True)
    host.build()
    assert launches(host)
