"""The watchdogs that stay armed across a jump: the name that each gives itself, its option, its module."""

WATCHDOGS = {
    "IPMI": ("IPMI_WATCHDOG", "ipmi_watchdog"),
    "wdat_wdt": ("WDAT_WDT", "wdat_wdt"),
    "iTCO_wdt": ("ITCO_WDT", "iTCO_wdt"),
    "SP5100 TCO timer": ("SP5100_TCO", "sp5100_tco"),
    "i6300ESB timer": ("I6300ESB_WDT", "i6300esb"),
}
