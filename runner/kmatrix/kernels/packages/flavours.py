"""A cell as something to install: its name, what is off in it, and what its packages say of themselves."""

import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass

from kmatrix.formats.mitigations import ALL
from kmatrix.formats.secrets import masked
from kmatrix.kernels.build.builds import INSECURE
from kmatrix.plan import cmdline, switches
from kmatrix.plan.model import MatrixCell
from kmatrix.plan.table import Table

# What an ordinary system misses, and the options of which any one provides it.
_ORDINARY = {
    "network cards": ("ETHERNET",),
    "SATA or NVMe disks": ("SATA_AHCI", "BLK_DEV_NVME"),
    "USB keyboards": ("USB_HID",),
    "the EFI system partition": ("VFAT_FS",),
    "encrypted disks": ("DM_CRYPT",),
    "swap": ("SWAP",),
    "a firewall": ("NETFILTER",),
    "systemd": ("CGROUPS",),
    "namespaces": ("NAMESPACES",),
}


@dataclass(frozen=True)
class Flavour:
    """`name` ends the kernel's release and the names of its packages."""

    name: str
    off: tuple[str, ...]
    parameters: tuple[str, ...]

    def description(self, summary: str) -> str:
        """The Description field of a package."""
        paragraphs = []
        if self.off:
            summary += " (INSECURE: CPU mitigations are off)"
            paragraphs += [
                "DANGEROUS: with this kernel, any code that runs on the machine, in a browser, a container"
                " or a guest too, may be able to read the memory of the kernel and of other programs."
                " Use it only where all code is trusted.",
                f"Off: {'; '.join(self.off)}.",
            ]
        paragraphs.append(f"Built-in parameters: {masked(' '.join(self.parameters)) or 'none'}")
        wrapped = (
            textwrap.fill(p, 78, initial_indent=" ", subsequent_indent=" ", break_on_hyphens=False)
            for p in paragraphs
        )
        return summary + "\n" + "\n .\n".join(wrapped)


def flavour(cell: MatrixCell, table: Table, options: Mapping[str, str]) -> Flavour:
    parameters = switches.parameters_for(cell.variant, table, options)
    parameters += tuple(
        f'sysctl.{k}="{v}"' if " " in v else f"sysctl.{k}={v}" for k, v in cell.variant.sysctls.items()
    )
    off = _off(cell, table, options, parameters)
    name = re.sub(r"[^a-z0-9.+]+", "-", f"{cell.kernel.name}-{cell.variant.name}".lower()).strip("-")
    return Flavour(name.removesuffix(INSECURE) + INSECURE if off else name, off, parameters)


def _off(
    cell: MatrixCell, table: Table, options: Mapping[str, str], parameters: tuple[str, ...]
) -> tuple[str, ...]:
    """Whether it was said as a wish, as a raw parameter or as a Kconfig line."""
    assert cell.build
    words = set(map(cmdline.plain, parameters))
    given = switches.options_of((*cell.kernel.kconfig, *cell.build.kconfig))
    if ALL in cell.build.removed or any(given.get(symbol) == "n" for symbol in switches.UMBRELLA):
        return ("every CPU mitigation that has an option, compiled out",)
    off = ["every CPU mitigation that has a switch"] if f"{ALL}=off" in words else []
    for name, row in table.items():
        switched = any(
            spelling and words >= set(cmdline.split(spelling)) for spelling in (row.off, *row.also_off)
        )
        removed = name in cell.build.removed or any(given.get(symbol) == "n" for symbol in row.kconfig)
        if removed and any(options.get(symbol) == "n" for symbol in row.kconfig):
            off.append(f"{row.title or name}, compiled out")
        elif (removed or switched) and not row.feature:
            off.append(row.title or name)
    return tuple(off)


def lacking(options: Mapping[str, str]) -> list[str]:
    """What an ordinary system needs and this configuration does not support."""
    return [need for need, names in _ORDINARY.items() if all(options.get(n, "n") == "n" for n in names)]
