"""Which boot parameters a kernel did nothing with."""

import re
from collections.abc import Iterable

from kmatrix.mitigations import cmdline

_HANDED_ON = re.compile(r'Unknown (?:kernel )?command line parameters(?:: (.*)| "(.*)", will be passed)')
_COMPLAINTS = (
    r"Malformed early option '(?P<name>[^']+)'",
    r"Failed to set sysctl parameter '(?P<sysctl>[^'=]+)",
    r"Error \S+ (?:opening|writing to) proc file to set sysctl parameter '(?P<sysctl>[^'=]+)",
    r"(?P<module>\w+): unknown parameter '(?P<name>[^']+)' ignored",
    r"Booting kernel: `.*' (?:invalid|too large) for parameter `(?P<name>[^']+)'",
    r"(?P<name>[\w.]+)= cannot parse, ignored",
)
# x86 looks these up in the command line by itself, and its general parser then calls them unknown.
_READ_APART = re.compile(
    "(no)?(pti|spectre_v2|spec_store_bypass_disable)|spectre_v2_user|tsx|split_lock_detect|(clear|set)cpuid"
    "|nokaslr|no5lvl|no387|nofxsr|noxsave(opt|s)?|nousershstk|fred|dis_ucode_ldr|mem_encrypt|BOOT_IMAGE"
)


def _name(parameter: str) -> str:
    return cmdline.key(parameter).replace("/", ".")


def unknown(parameters: Iterable[str], log: str, handed_to_init: Iterable[str]) -> tuple[str, ...]:
    """Those of `parameters` that the kernel handed on to user space, or complains of in its `log`."""
    names = list(handed_to_init)
    if line := _HANDED_ON.search(log):
        names += (line[1] or line[2] or "").split()
    if "parameter" in log or "early option" in log or "cannot parse" in log:
        for complaint in _COMPLAINTS:
            for found in (match.groupdict() for match in re.finditer(rf"\] {complaint}", log)):
                prefix = (
                    "sysctl." if "sysctl" in found else f"{found['module']}." if "module" in found else ""
                )
                names.append(prefix + (found.get("name") or found["sysctl"]))
    ignored = {name for name in map(_name, names) if not _READ_APART.fullmatch(name)}
    return tuple(parameter for parameter in parameters if _name(parameter) in ignored)
