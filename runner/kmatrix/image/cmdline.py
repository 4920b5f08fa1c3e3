"""The command lines of the launcher and the cells."""

import re
from collections.abc import Sequence

from kmatrix.formats.plan import Settings
from kmatrix.host.errors import BadInput
from kmatrix.linux import crash_area
from kmatrix.linux.modules.drivers import ipmi_parameters
from kmatrix.mitigations.table import Mitigations

# The kernel takes 2047 bytes. The agent adds its token and what it has learnt of the machine.
LIMIT = 1460
# Nothing that the launcher does to the CPU may reach a cell: no 5-level paging, no hardware-managed
# P-states, and of the mitigations what their table says.
_NEUTRAL = ("no5lvl", "intel_pstate=no_hwp")
# These shorten the start alone. They come first, so that a variant can undo them.
_QUICK = ("quiet", "cryptomgr.notests")
_SERIAL_ADDRESSES = (0x3F8, 0x2F8, 0x3E8, 0x2E8)


def serial_port(console: str) -> tuple[int, int] | None:
    """The number and speed of the console, if it is one of a PC's four plain serial ports."""
    port = re.match(r"ttyS([0-3])(?:,(\d+)|$)", console)
    return (int(port[1]), int(port[2] or 9600)) if port else None


def _common(image: str, settings: Settings) -> list[str]:
    return [
        "console=tty0",
        *([f"console={settings.console}"] if settings.console else []),
        "printk.devkmsg=on",
        "watchdog.stop_on_reboot=0",
        *ipmi_parameters(settings),
        # Any other back end would write to the firmware's variables.
        "pstore.backend=ramoops",
        "noresume",
        f"kmatrix.image={image}",
    ]


def launcher_cmdline(image: str, settings: Settings, table: Mitigations) -> str:
    """A panic halts the launcher. Resetting at once would only start it again."""
    neutral = dict.fromkeys([*_NEUTRAL, *(word for row in table.values() for word in row.launcher)])
    return " ".join([*_QUICK, *neutral, "panic=0", crash_area.RESERVATION, *_common(image, settings)])


def early_console(settings: Settings) -> str:
    """Parameters with which a kernel speaks before it has a console. Its decompressor reads earlyprintk too.

    A kernel takes one earlyprintk. The decompressor writes to a text screen in any case.
    """
    port = serial_port(settings.console)
    where = f"serial,{_SERIAL_ADDRESSES[port[0]]:#x},{port[1]}" if port else "vga"
    return f"earlyprintk={where} earlycon=efifb loglevel=7"


def cell_cmdline(name: str, parameters: Sequence[str], image: str, settings: Settings) -> str:
    """The sweep's own parameters come last, so that a host's command line cannot undo them."""
    cmdline = " ".join([*_QUICK, *parameters, "panic=2", "oops=panic", *_common(image, settings)])
    if (length := len(cmdline.encode())) > LIMIT:
        raise BadInput(
            f"the command line of {name} has {length} bytes, and {LIMIT} fit", "Shorten its cmdline."
        )
    return cmdline
