"""The table of drivers, and what is loaded by it."""

import os

import pytest

from kmatrix.linux import programs
from kmatrix.linux.modules import drivers
from tests.unit.fake_root import fake_root


@pytest.mark.parametrize("bus", ["pci", "virtio", "usb", "scsi", "platform", "acpi", "mmc", "vmbus", "xen"])
def test_a_device_gets_its_module_once(tmp_path, monkeypatch, bus):
    files = {f"sys/bus/{bus}/devices/a/uevent": "MODALIAS=x:1\nDEVTYPE=y"}
    fake_root(monkeypatch, tmp_path, files | {f"lib/modules/{os.uname().release}/modules.dep": ""})
    commands = []
    monkeypatch.setattr(programs, "run", lambda *command: commands.append(command))
    loader = drivers.Drivers()
    assert (loader.load_new(), loader.load_new()) == (True, False)
    assert commands == [("modprobe", "-q", "-a", "x:1")]


def test_the_names_that_plans_store_stay():
    assert list(drivers.WATCHDOGS) == ["IPMI", "wdat_wdt", "iTCO_wdt", "SP5100 TCO timer", "i6300ESB timer"]
    first = (
        "raid1 device-mapper ipmi_watchdog nvme vmd sd ahci ata_piix megaraid_sas mpt3sas smartpqi hpsa "
        "aacraid virtio_blk virtio_scsi usb-storage uas"
    )
    assert [name for name, driver in drivers.DRIVERS.items() if not driver.since] == first.split()


def test_what_a_launch_may_depend_on_is_checked_for_and_comes_along():
    for driver in (*drivers.DRIVERS.values(), *drivers.WATCHDOGS.values()):
        assert driver.option and driver.in_initramfs, driver
