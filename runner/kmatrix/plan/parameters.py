"""The boot parameters and sysctls that a matrix gives, and those that a sweep cannot leave to the user."""

import re
from collections.abc import Mapping, Sequence

from kmatrix.host.errors import BadInput
from kmatrix.mitigations.cmdline import key, split
from kmatrix.plan import spellings
from kmatrix.plan.document import shown

# x86 takes 2048 bytes. The rest is kept for what the sweep adds.
MAX_LENGTH = 1200

_RESETS = "a panic has to reset the machine"
_JUMPS = "every cell has to kexec the next"
_RESERVED = {
    "__": "what follows it would not reach the kernel",
    "kmatrix": "the sweep passes its own state that way",
    "init": "the agent has to be the first process",
    "rdinit": "the agent has to be the first process",
    "initrd": "every cell needs the sweep's initramfs",
    "initrdmem": "every cell needs the sweep's initramfs",
    "noinitrd": "every cell needs the sweep's initramfs",
    "console": "set it for all cells, with console under [machine]",
    "panic": _RESETS,
    "oops": _RESETS,
    "lockdown": _JUMPS,
    "nomodule": "a cell may need modules to reach its disk",
    "watchdog.stop_on_reboot": "the watchdog has to run through each jump",
    "ipmi_watchdog.start_now": "the watchdog has to run through each jump",
    "ipmi_watchdog.timeout": "set it for all cells, with watchdog under [machine]",
    "sysctl.kernel.panic": _RESETS,
    "sysctl.kernel.kexec_load_disabled": _JUMPS,
    "sysctl.kernel.kexec_load_limit_reboot": _JUMPS,
    "sysctl.kernel.modules_disabled": "a cell may need modules to reach its disk",
}


def reserved(word: str) -> str:
    """Why a cell cannot be given this parameter, or nothing."""
    name = key(word).replace("/", ".")
    return _RESERVED.get("kmatrix" if name.startswith("kmatrix.") else name, "")


def checked(where: str, text: str) -> tuple[str, ...]:
    if odd := re.search(r"[^ -~\t\r\n]", text):
        raise BadInput(f"{where}: {odd[0]!a} cannot go on a kernel command line", "Use plain ASCII.")
    check_length(where, text.split())
    words = split(text)
    if text.count('"') % 2 or not all(word.isprintable() for word in words):
        raise BadInput(f"{where}: a double quote is not closed on its line")
    for word in words:
        if reason := reserved(word):
            raise BadInput(f"{where}: {word} would break the sweep", f"Remove it: {reason}.")
    return words


def check_length(where: str, words: Sequence[str]) -> None:
    if (length := len(" ".join(words))) > MAX_LENGTH:
        raise BadInput(f"{where}: the boot parameters take {length} bytes, and the limit is {MAX_LENGTH}")


def sysctls(where: str, table: Mapping[str, object]) -> dict[str, str]:
    result: dict[str, str] = {}
    for name, value in spellings.sysctls(table):
        if not re.fullmatch(r"[\w-]+(\.[\w-]+)*", name, re.ASCII) or len(name) > 128:
            raise BadInput(f"{where}: {shown(name)} is not a sysctl", "Write it as sysctl -a does.")
        if "." not in name:
            raise BadInput(
                f"{where}: {shown(name)} is not a sysctl", "Give its full name, as in vm.swappiness."
            )
        if reason := reserved(f"sysctl.{name}"):
            raise BadInput(f"{where}.{name} would break the sweep", f"Remove it: {reason}.")
        if isinstance(value, int) and abs(value) < 2**64:
            value = str(int(value))
        if not isinstance(value, str) or not re.fullmatch(r"[ -~\t]{1,256}", value) or value.isspace():
            raise BadInput(f"{where}.{name} has to be a whole number or a line of text, not {shown(value)}")
        result[name] = " ".join(value.split())
    return result
