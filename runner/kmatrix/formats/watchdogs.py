"""The watchdogs that stay armed across a jump: the name that each gives itself, its option, its module."""

from kmatrix.formats.plan import Settings

WATCHDOGS = {
    "IPMI": ("IPMI_WATCHDOG", "ipmi_watchdog"),
    "wdat_wdt": ("WDAT_WDT", "wdat_wdt"),
    "iTCO_wdt": ("ITCO_WDT", "iTCO_wdt"),
    "SP5100 TCO timer": ("SP5100_TCO", "sp5100_tco"),
    "i6300ESB timer": ("I6300ESB_WDT", "i6300esb"),
}
# The controller counts tenths of a second in 16 bits.
_IPMI_LONGEST = 6553


def ipmi_parameters(settings: Settings) -> tuple[str, ...]:
    """Without these, the IPMI driver stops the timer when it loads.

    Nobody feeds it until the agent runs, and built-in disk drivers look for their disks before that.
    """
    timeout = min(max(settings.watchdog + settings.disk_wait, 120), _IPMI_LONGEST)
    return ("ipmi_watchdog.start_now=1", f"ipmi_watchdog.timeout={timeout}")
