"""The boot loader, for BIOS and UEFI alike. It starts the launcher and never writes anything."""

import os
from collections.abc import Mapping
from pathlib import Path

from kmatrix.formats.journal import MEGABYTE
from kmatrix.formats.text import words
from kmatrix.host import process
from kmatrix.host.errors import Failure
from kmatrix.image.cmdline import serial_port

_LIBRARY = Path("/usr/lib/grub")
_MODULES = ("part_msdos", "fat", "normal", "linux", "probe", "serial", "terminal", "echo", "test", "sleep")
_TARGETS = {"i386-pc": ("grub-pc-bin", "biosdisk"), "x86_64-efi": ("grub-efi-amd64-bin", "efi_gop")}

# Contents by their paths in the boot partition.
Files = Mapping[str, Path | bytes]


def boot_code(folder: Path) -> tuple[bytes, bytes]:
    """What goes into the first sector before the partition table, and into the sectors after it."""
    core = _core("i386-pc", folder / "core.img")
    return (_LIBRARY / "i386-pc/boot.img").read_bytes()[:440], core.read_bytes()


def uefi_files(folder: Path) -> Files:
    """What UEFI needs in the boot partition while Secure Boot is off."""
    return {"EFI/BOOT/BOOTX64.EFI": _core("x86_64-efi", folder / "core.efi")}


def boot_partition(
    folder: Path, kernel: Path, initrd: bytes, cmdline: str, console: str, uefi: Files
) -> Path:
    """A FAT file system, as a file in `folder`."""
    tree, fat = folder / "tree", folder / "boot.fat"
    script = configuration(cmdline, console).encode()
    files: Files = {**uefi, "kmatrix/vmlinuz": kernel, "kmatrix/initrd": initrd, "kmatrix/grub.cfg": script}
    size = 0
    for name, content in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        size += (tree / name).write_bytes(content.read_bytes() if isinstance(content, Path) else content)
    megabytes = max(16, size * 21 // 20 // MEGABYTE + 3)
    process.run(["mkfs.fat", "-C", "-F16", "--invariant", "-n", "KMATRIX", fat, str(megabytes * 1024)])
    process.run(["mcopy", "-s", "-i", f"../{fat.name}", *sorted(os.listdir(tree)), "::"], cwd=tree)
    return fat


def quoted(text: str) -> str:
    return "'" + text.replace("'", "'\\''") + "'"


def arguments(cmdline: str) -> str:
    """GRUB reads from the disk that firmware booted, and passes that disk's signature on."""
    return " ".join([*map(quoted, cmdline.split()), '"kmatrix.disk=$disk"'])


def configuration(
    cmdline: str, console: str, first: str = "", causes: str = "too little memory, or damage"
) -> str:
    """`first` is a script to run before the launcher is loaded, and `causes` says why that may fail."""
    serial = ""
    if port := serial_port(console):
        serial = f"if serial --unit={port[0]} --speed={port[1]}; then terminal_output --append serial; fi"
    return f"""\
probe --part-uuid --set=disk "$root"
{first}if linux /kmatrix/vmlinuz {arguments(cmdline)}; then
    if initrd /kmatrix/initrd; then boot; fi
fi
{serial}
echo
echo '{words.PREFIX}{words.STOPPED}cannot load the launcher: {causes}'
while true; do sleep 3600; done
"""


def check_installed() -> None:
    for target, (package, _) in _TARGETS.items():
        if not (_LIBRARY / target / "kernel.img").exists():
            raise Failure(f"GRUB's files for {target} are missing", f"Install {package}, or on Arch grub.")


def _core(target: str, output: Path) -> Path:
    check_installed()
    _, driver = _TARGETS[target]
    options = [f"--format={target}", f"--directory={_LIBRARY / target}", "--prefix=(,msdos1)/kmatrix"]
    process.run(["grub-mkimage", *options, f"--output={output}", driver, "true", *_MODULES])
    return output
