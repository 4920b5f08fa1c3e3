"""The CPU state that outlives kexec."""

import contextlib
import os

SPEC_CTRL, TSX_CTRL, MCU_OPT_CTRL, PM_ENABLE, EFER = "0x48", "0x122", "0x123", "0x770", "0xc0000080"
# The bits of each register that bear on speculation. In EFER that is AMD's automatic IBRS alone.
_SPECULATION = {SPEC_CTRL: ~0, TSX_CTRL: ~0, MCU_OPT_CTRL: ~0, EFER: 1 << 21}
_DEFENCES_OFF = 1 << 0 | 1 << 4


def read_msrs() -> dict[str, int]:
    """Those that this CPU has and this kernel lets us read."""
    values = {}
    for name in (*_SPECULATION, PM_ENABLE):
        try:
            with open("/dev/cpu/0/msr", "rb", buffering=0) as file:
                values[name] = int.from_bytes(os.pread(file.fileno(), 8, int(name, 16)), "little")
        except OSError:
            continue
    return values


def restore_microcode_defaults(cpus: list[int]) -> None:
    """`mitigations=off` turns off the microcode's SRBDS and GDS defences, which are on after a reset.
    A kernel that is too old to know them would not put them back."""
    _clear(cpus, MCU_OPT_CTRL, _DEFENCES_OFF)


def clear_speculation_controls(cpus: list[int]) -> None:
    """A host's own kernel leaves IBRS and its kin on, which a launcher with no mitigations ignores."""
    for name in (SPEC_CTRL, EFER):
        _clear(cpus, name, _SPECULATION[name])


def _clear(cpus: list[int], name: str, bits: int) -> None:
    register = int(name, 16)
    for cpu in cpus:
        with contextlib.suppress(OSError), open(f"/dev/cpu/{cpu}/msr", "r+b", buffering=0) as file:
            value = int.from_bytes(os.pread(file.fileno(), 8, register), "little")
            if value & bits:
                os.pwrite(file.fileno(), (value & ~bits).to_bytes(8, "little"), register)


def changed_msrs(before: dict[str, int], now: dict[str, int]) -> list[str]:
    """The speculation controls that differ. One that only `now` has came with new microcode."""
    return [
        name
        for name, bits in _SPECULATION.items()
        if name in now and (now[name] ^ before.get(name, 0)) & bits
    ]


def signature(cpuinfo: dict[str, str]) -> str:
    """CPUID's signature in hexadecimal, by which microcode updates name their CPU."""
    numbers = [cpuinfo.get(name, "") for name in ("cpu family", "model", "stepping")]
    if not all(map(str.isdigit, numbers)):
        return ""
    family, model, stepping = map(int, numbers)
    base = min(family, 15)
    return f"{(family - base) << 20 | (model >> 4) << 16 | base << 8 | (model & 15) << 4 | stepping:x}"
