"""Sticks in a machine with Secure Boot on and Microsoft's keys."""

import os
import re
import select
import shutil
import time

import pytest
from virt.firmware.varstore.edk2 import Edk2VarStore

from kmatrix.initramfs import modules
from kmatrix.kernels import signing
from kmatrix.kernels.prebuilt import pe
from kmatrix.kernels.prebuilt.ready_made import ready_made
from kmatrix.plan.load import load_matrix
from kmatrix.results.opening import load_history
from kmatrix.targets.qemu import firmware
from kmatrix.targets.qemu.guest import Guest
from tests.keys import make_pair
from tests.system.harness import PATIENCE, SMALL, STOCK, boot, build, kmatrix

pytestmark = pytest.mark.slow

SHIM = "605dab50-e046-4300-abb6-3dd810dd8b23"


def matrix(kernels, rounds=1):
    workload = '[workload.hello]\ncommand = "true"\n'
    return f'rounds = {rounds}\nworkloads = ["hello"]\n{kernels}\n[variants.a]\n{workload}'


def new_machine(folder, **others):
    variables = folder / "variables.fd"
    shutil.copyfile(firmware.files("secure")[1], variables)
    return Guest(cpus=1, firmware="secure", variables=variables, keep_variables=True, **others)


def changed_variables(guest):
    """Those that differ from a new machine's, by name."""
    before, after = (
        Edk2VarStore(str(store)).get_varlist() for store in (firmware.files("secure")[1], guest.variables)
    )
    assert before.keys() <= after.keys()
    return {name: new for name, new in after.items() if name not in before or before[name].data != new.data}


def outcomes(image):
    boots = load_history(image).recorded_boots
    return [(recorded.status, recorded.facts and recorded.facts.lockdown) for recorded in boots]


def read_screen(machine, wanted):
    """What the console shows up to `wanted`. Menus end no line, so this reads past `machine.wait_for`."""
    shown, deadline = b"", time.monotonic() + PATIENCE
    while wanted.encode() not in shown:
        ready = select.select([machine.qemu.stdout], [], [], max(0, deadline - time.monotonic()))[0]
        more = os.read(machine.qemu.stdout.fileno(), 65536) if ready else b""
        assert more, (wanted, shown)
        shown += more
    return re.sub(r"\x1b\[[\d;=]*[A-Za-z]", " ", shown.decode(errors="replace"))


def press(machine, *keys, until):
    for key in keys:
        time.sleep(0.5)
        machine.ask("send-key", keys=[{"type": "qcode", "data": key}])
    return read_screen(machine, until)


def test_a_stick_of_debians_kernels_sweeps_with_nothing_enrolled(tmp_path):
    image = build(tmp_path, matrix(STOCK, rounds=2), "--secure-boot")
    guest = new_machine(tmp_path, disk="usb")
    with boot(image, guest=guest) as machine:
        assert "resetting" not in machine.wait_until_off()
    assert outcomes(image) == [("ok", "integrity")] * 2

    changed = changed_variables(guest)
    assert {name for name, variable in changed.items() if str(variable.guid) == SHIM} == {"SbatLevel"}
    # The firmware keeps notes too, and makes a boot entry for each disk. One for a file would be ours.
    own = re.compile(r"SbatLevel|Boot(\d{4}|Order)|Con(In|Out)|ErrOut|MTC|MemoryTypeInformation")
    assert [name for name in changed if not own.fullmatch(name)] == []
    assert not any(".efi".encode("utf-16-le") in variable.data.lower() for variable in changed.values())


@pytest.mark.optin
@pytest.mark.parametrize("kind", ["bios", "uefi"])
def test_a_signed_stick_needs_no_key_without_secure_boot(tmp_path, kind):
    image = build(tmp_path, matrix(SMALL), "--sign", *make_pair(tmp_path))
    kmatrix("qemu", image, "--cpu=Haswell-v4", "--cpus=1", f"--firmware={kind}")
    assert outcomes(image) == [("ok", "")]


@pytest.mark.optin
def test_the_stick_leads_through_enrolling_and_each_kind_of_kernel_starts_the_other(tmp_path):
    """One kernel is compiled. The other is Debian's, which demands signatures, without its own."""
    (tmp_path / "stock.toml").write_text(matrix(STOCK))
    stock = ready_made(load_matrix(tmp_path / "stock.toml").launcher)
    (tmp_path / "vmlinuz").write_bytes(pe.without_signatures(stock.image.read_bytes()))
    shutil.copyfile(stock.config, tmp_path / f"config-{stock.release}")
    for file in modules.needed(stock, ()):
        (bare := tmp_path / "modules" / re.sub(r"\.ko.*", ".ko", file)).parent.mkdir(
            parents=True, exist_ok=True
        )
        bare.write_bytes(signing.without_module_signature(modules.uncompressed(stock.modules / file)))
    kernels = (
        SMALL.replace('launcher = "lts"', "") + '[kernels.bare]\nbinary = "vmlinuz"\nmodules = "modules"'
    )
    key, certificate = make_pair(tmp_path)
    pair = signing.read_key_pair(key, certificate)
    # The seed puts the compiled kernel between two boots of the other.
    image = build(
        tmp_path, "seed = 2\n" + matrix(kernels, rounds=2), "--secure-boot", "--sign", key, certificate
    )

    guest = new_machine(tmp_path)
    with boot(image, guest=guest) as machine:
        assert pair.fingerprint in read_screen(machine, "whatever that key has signed")
        press(machine, "esc", until="Press any key")
        press(machine, "spc", until="Enroll hash from disk")
        press(machine, "down", "ret", until="KMATRIX")
        press(machine, "ret", until="kmatrix.cer")
        press(machine, "down", "down", "ret", until="View key 0")
        press(machine, "ret", until=pair.fingerprint[-14:])
        press(machine, "ret", until="Continue")
        press(machine, "down", "ret", until="Yes")
        press(machine, "down", "ret", until="Reboot")
        press(machine, "ret", until="BdsDxe")
        assert "resetting" not in machine.wait_until_off()
    assert outcomes(image) == [("ok", "integrity"), ("ok", ""), ("ok", ""), ("ok", "integrity")]
    changed = {name: new.data for name, new in changed_variables(guest).items() if str(new.guid) == SHIM}
    assert changed.keys() == {"SbatLevel", "MokList"}
    assert changed["MokList"].endswith(pair.der)


@pytest.mark.optin
def test_smoke_rehearses_with_the_key_enrolled_and_a_compiled_launcher(tmp_path):
    (tmp_path / "m.toml").write_text(matrix(SMALL))
    guest = ["--cpu=Haswell-v4", "--cpus=1", "--firmware=secure"]
    smoke = ["smoke", tmp_path / "m.toml", "-o", tmp_path / "out", *guest]
    assert "Add --sign" in kmatrix(*smoke, status=2).stderr
    assert "with the image's key enrolled" in kmatrix(*smoke, "--sign", *make_pair(tmp_path)).stderr
    assert outcomes(tmp_path / "out/sweep.img") == [("ok", "")]
