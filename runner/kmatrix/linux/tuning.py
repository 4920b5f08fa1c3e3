"""Getting a cell fit to be timed, and fit to be left. Whether a setting took is for `verify` to say."""

import contextlib
import fcntl
import struct
import time

from kmatrix.formats.plan import Settings
from kmatrix.linux import facts, libc, sysfs
from kmatrix.linux.modules import drivers
from kmatrix.linux.sysfs import CPU

SMT = f"{CPU}/smt/control"
_EARLY_CLOCKSOURCES = ("tsc-early", "jiffies", "refined-jiffies")
_CLOCKSOURCE_WAIT = 10
_AF_INET, _SOCK_DGRAM, _SIOCSIFFLAGS, _IFF_UP = 2, 2, 0x8914, 1


def bring_up_loopback() -> None:
    """Unless the kernel was built without networking."""
    with contextlib.suppress(OSError), open(libc.call("socket", _AF_INET, _SOCK_DGRAM, 0), "rb", 0) as kernel:
        fcntl.ioctl(kernel, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


def apply(settings: Settings, sysctls: dict[str, str]) -> tuple[str, ...]:
    """Tells which of the sysctls the kernel accepted."""
    if settings.governor:
        drivers.load(f"cpufreq_{settings.governor}")
        for path in facts.governor_files():
            sysfs.write(path, settings.governor)
    if settings.turbo is not None:
        for path, on in facts.TURBO_SWITCHES.items():
            sysfs.write(path, on if settings.turbo else str(1 - int(on)))
    return tuple(name for name, value in sysctls.items() if sysfs.write(facts.sysctl_file(name), value))


def wait_for_clocksource() -> None:
    """The kernel changes to its final one a second or so into a boot, and reading each costs differently."""
    deadline = time.monotonic() + _CLOCKSOURCE_WAIT
    while sysfs.read(facts.CLOCKSOURCE) in _EARLY_CLOCKSOURCES and time.monotonic() < deadline:
        time.sleep(0.05)


def wake_cpus() -> None:
    """An offline CPU can wake into the next kernel's memory and crash it."""
    if sysfs.read(SMT) == "off":
        sysfs.write(SMT, "on")
    for number in sorted(set(sysfs.cpus("present")) - set(sysfs.cpus("online"))):
        sysfs.write(f"{CPU}/cpu{number}/online", "1")


def cpus_asleep() -> dict[str, str]:
    """The switches that are off, each with the word that turns it off, in the order to do so."""
    off = dict.fromkeys(sorted(sysfs.matching(f"{CPU}/cpu[0-9]*/online")), "0") | {SMT: "off"}
    return {path: word for path, word in off.items() if sysfs.read(path) == word}


def put_to_sleep(switches: dict[str, str]) -> None:
    for path, word in switches.items():
        sysfs.write(path, word)
