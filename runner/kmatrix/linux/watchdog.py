"""The machine's watchdogs, which turn a hang into a reset."""

import contextlib
import ctypes
import fcntl
import os
import select
import struct
import threading
import time
from collections.abc import Callable, Collection

from kmatrix.linux import sysfs
from kmatrix.linux.modules.drivers import WATCHDOGS

_GET_SUPPORT, _SET_TIMEOUT, _GET_TIMEOUT = 0x80285700, 0xC0045706, 0x80045707

BMC = "/dev/ipmi0"
_SEND, _RECEIVE = 0x8028690D, 0xC030690B
_REQUEST, _RESPONSE = struct.Struct("PIlBBHP"), struct.Struct("iPIlBBHP")
_CONTROLLER = struct.pack("ihBx", 0x0C, 0x0F, 0)
_APPLICATION, _START, _SET, _GET = 0x06, 0x22, 0x24, 0x25
_FOR_THE_SYSTEM, _RUNNING, _HARD_RESET = 0x04, 0x40, 0x01


def visible(bmc_answers: Callable[[], bool] = lambda: True) -> list[str]:
    """Those that can be seen without starting them, and that stay armed from cell to cell."""
    seen = {sysfs.read(f"{path}/identity") for path in sysfs.children("/sys/class/watchdog")}
    # An image has the driver for no other way to the controller.
    if sysfs.link_name("/sys/class/ipmi/ipmi0/device/driver") == "ipmi_si" and bmc_answers():
        seen.add("IPMI")
    return [name for name in WATCHDOGS if name in seen]


class Watchdog:
    """Feeds the machine's watchdogs from a thread, for as long as the agent keeps its own deadline.

    A dead kernel stops the feeding. A live kernel with a stuck agent gets `overdue` called.
    """

    def __init__(self, timeout: int, overdue: Callable[[], object]) -> None:
        self._timeout, self._overdue = timeout, overdue
        self._interval = timeout / 4
        self._deadline = float("inf")
        self._names: dict[int, str] = {}
        self._lock = threading.Lock()
        self._changed = threading.Event()
        threading.Thread(target=self._keep_watch, daemon=True).start()

    @property
    def names(self) -> list[str]:
        return sorted(self._names.values())

    def arm(self) -> None:
        """Start every watchdog that is not running yet. One that is already ours refuses to be opened."""
        # In reverse, so that /dev/watchdog comes last: it is mostly another name for /dev/watchdog0.
        for path in reversed(sysfs.children("/dev", "watchdog")):
            self._take(path)

    def _take(self, path: str) -> None:
        with contextlib.suppress(OSError), self._lock:
            descriptor = os.open(sysfs.real(path), os.O_WRONLY)
            self._names[descriptor] = "unknown"
            support = fcntl.ioctl(descriptor, _GET_SUPPORT, bytes(40))
            self._names[descriptor] = support[8:].partition(b"\0")[0].decode(errors="replace")
            _set_timeout(descriptor, self._timeout)
            (granted,) = struct.unpack("i", fcntl.ioctl(descriptor, _GET_TIMEOUT, bytes(4)))
            self._interval = min(self._interval, max(granted, 1) / 4)
            self._changed.set()

    def allow(self, seconds: float) -> None:
        """The next step may take this long, beyond the usual allowance."""
        self._deadline = time.monotonic() + seconds + max(self._timeout, 120)

    def leave(self, running: Collection[str] = ()) -> None:
        """Feed the named watchdogs a last time and stop the others, which nobody is going to feed."""
        # The IPMI driver starts its timer by itself, and only one that is open can be stopped.
        if not self._names and sysfs.children("/sys/bus/platform/devices", "ipmi_bmc"):
            self._take("/dev/watchdog")
        self._feed()
        with self._lock:
            for descriptor in [d for d, name in self._names.items() if name not in running]:
                del self._names[descriptor]
                with contextlib.suppress(OSError):
                    os.write(descriptor, b"V")
                os.close(descriptor)

    def _feed(self) -> None:
        with self._lock:
            for descriptor in self._names:
                with contextlib.suppress(OSError):
                    os.write(descriptor, b"\0")

    def _keep_watch(self) -> None:
        while time.monotonic() < self._deadline:
            self._feed()
            self._changed.wait(self._interval)
            self._changed.clear()
        self._overdue()


def _set_timeout(descriptor: int, seconds: int) -> None:
    """As near as this watchdog goes. It would otherwise keep a default that may be much shorter."""
    while seconds:
        try:
            fcntl.ioctl(descriptor, _SET_TIMEOUT, struct.pack("i", seconds))
        except OSError:
            seconds //= 2
        else:
            return


def bmc_running() -> bool | None:
    """Of the management controller's timer, which alone counts on through a host's kexec. None if absent."""
    try:
        return bool(_ask_bmc(_GET)[0] & _RUNNING)
    except OSError:
        return None


def set_bmc(seconds: int) -> None:
    """0 stops it."""
    action = _HARD_RESET if seconds else 0
    _ask_bmc(_SET, struct.pack("<BBBBH", _FOR_THE_SYSTEM, action, 0, 0, seconds * 10))
    if seconds:
        _ask_bmc(_START)


def _ask_bmc(command: int, data: bytes = b"") -> bytes:
    address = ctypes.create_string_buffer(_CONTROLLER, 40)
    message = ctypes.create_string_buffer(data, 64)
    to, body = ctypes.addressof(address), ctypes.addressof(message)
    with open(sysfs.real(BMC), "r+b", buffering=0) as file:
        fcntl.ioctl(
            file, _SEND, _REQUEST.pack(to, len(_CONTROLLER), 1, _APPLICATION, command, len(data), body)
        )
        select.select([file], [], [], 15)
        fcntl.ioctl(file, _RECEIVE, _RESPONSE.pack(0, to, len(address), 0, 0, 0, len(message), body))
    if code := message.raw[0]:
        raise OSError(f"the management controller answered {code:#x} to the watchdog command {command:#x}")
    return message.raw[1:]
