"""Which modules are loaded without modprobe, and how. No module reaches this machine's kernel."""

import json
import os

import pytest

from kmatrix.initramfs.modules import index
from kmatrix.linux import libc, programs
from kmatrix.linux.modules import modprobe
from tests.unit.fake_root import fake_root

DEPENDENCIES = """\
core.ko:
ring.ko: core.ko
small_disk.ko: ring.ko core.ko
usbcore.ko.xz:
host.ko: usbcore.ko.xz
"""
ALIASES = """\
# Aliases extracted from modules themselves.
alias virtio:d00000002v* small_disk
alias pci:v*d*bc0Csc03i30* host
alias usb:v03EBd010[0-2]* ring
alias platform:odd-name core
"""


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    """Gives the files and options that loading some names inserts, and the commands that it runs."""
    found, call, folder = [], libc.call, f"lib/modules/{os.uname().release}"

    def intercept(function, *arguments):
        if function == "fnmatch":
            return call(function, *arguments)
        found.append((name := os.read(arguments[1], 99).decode(), arguments[2]))
        (tmp_path / "sys/module" / name).mkdir(parents=True)
        return 0

    files = {f"{folder}/{name}.ko": name for name in ("core", "ring", "small_disk", "host")}
    files[f"{folder}/modules.dep"] = DEPENDENCIES
    files[f"{folder}/{modprobe.INDEX}"] = json.dumps(index(DEPENDENCIES, ALIASES))
    files["proc/cmdline"] = 'small-disk.depth=4 ring.name="a b" small_disk.on other.core=1 root=ring.x'
    fake_root(monkeypatch, tmp_path, files)
    monkeypatch.setattr(libc, "call", intercept)
    monkeypatch.setattr(programs, "run", lambda *command: found.append(command))
    return lambda *names: modprobe.load(*names) or found


@pytest.mark.parametrize("name", ["small-disk", "small_disk", "small-disk.ko", "virtio:d00000002v00001AF4"])
def test_a_module_comes_once_after_those_it_depends_on_and_with_its_options(loaded, name):
    loaded("core")
    assert loaded(name, "ring") == [("core", ""), ("ring", 'name="a b"'), ("small_disk", "depth=4 on")]


@pytest.mark.parametrize(
    ("alias", "modules"),
    [
        ("usb:v03EBd0101dc00", ["core", "ring"]),
        ("usb:v03EBd0103dc00", []),
        ("platform:odd-name", ["core"]),
        ("platform:odd_name", ["core"]),
        ("platform:odd-names", []),
        ("built_in", []),
    ],
)
def test_aliases_are_the_shells_patterns(loaded, alias, modules):
    assert [name for name, _ in loaded(alias)] == modules


def test_what_needs_a_compressed_file_is_left_to_modprobe(loaded):
    assert loaded("pci:v00001B36d0000000Dbc0Csc03i30") == [("modprobe", "-q", "host")]
