"""The command lines of the launcher and the cells."""

import re
from collections.abc import Sequence

from kmatrix.formats.plan import Settings
from kmatrix.host.errors import BadInput
from kmatrix.linux import crash_area
from kmatrix.linux.drivers import ipmi_parameters

# The kernel takes 2047 bytes. The agent adds its token and what it has learnt of the machine.
LIMIT = 1460
# Nothing that the launcher does to the CPU may reach a cell: no mitigation, no 5-level paging, no TSX
# control, no hardware-managed P-states.
_NEUTRAL = ("mitigations=off", "no5lvl", "tsx=on", "intel_pstate=no_hwp")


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


def launcher_cmdline(image: str, settings: Settings) -> str:
    """A panic halts the launcher. Resetting at once would only start it again."""
    return " ".join(["quiet", *_NEUTRAL, "panic=0", crash_area.RESERVATION, *_common(image, settings)])


def cell_cmdline(name: str, parameters: Sequence[str], image: str, settings: Settings) -> str:
    """The sweep's own parameters come last, so that a host's command line cannot undo them."""
    cmdline = " ".join(["quiet", *parameters, "panic=2", "oops=panic", *_common(image, settings)])
    if (length := len(cmdline.encode())) > LIMIT:
        raise BadInput(
            f"the command line of {name} has {length} bytes, and {LIMIT} fit", "Shorten its cmdline."
        )
    return cmdline
