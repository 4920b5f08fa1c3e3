"""The way from firmware to the launcher under Secure Boot: Debian's signed shim, and its signed GRUB."""

import contextlib
import re
from pathlib import Path

from cryptography import x509

from kmatrix.formats.text import words
from kmatrix.host import cache, debian
from kmatrix.host.errors import Failure
from kmatrix.host.files import remove_tree
from kmatrix.image import grub
from kmatrix.kernels import signing
from kmatrix.kernels.prebuilt import pe
from kmatrix.kernels.signing import KeyPair

CERTIFICATE = "kmatrix.cer"
NOT_ENROLLED = "this machine does not yet trust the key of these kernels"
# shim's fallback program, fbx64.efi, is left out. shim would run it, and it adds firmware boot entries.
_PROGRAMS = {
    "BOOTX64.EFI": ("shim-signed", "usr/lib/shim/shimx64.efi.signed"),
    "mmx64.efi": ("shim-helpers-amd64-signed", "usr/lib/shim/mmx64.efi.signed"),
    "grubx64.efi": ("grub-efi-amd64-signed", "usr/lib/grub/x86_64-efi-signed/grubx64.efi.signed"),
}
# This path is part of the signed GRUB. If it is missing, GRUB looks for a configuration on other disks.
_CONFIGURATION = "EFI/debian/grub.cfg"
_SAMPLE = "kmatrix/signed"
_XLOADFLAGS, _XLF_EFI_HANDOVER_64 = 0x236, 1 << 3


def programs() -> dict[str, Path]:
    """By their paths in the boot partition. They are the archive's newest, since older ones get revoked."""
    archive = debian.archive()
    packages = archive.packages(package for package, _ in _PROGRAMS.values())

    def unpack(entry: Path) -> None:
        for deb in archive.download_all(packages):
            debian.unpack(deb, entry / "root")
        for name, (package, path) in _PROGRAMS.items():
            if not (entry / "root" / path).is_file():
                raise Failure(f"Debian's {package} has no /{path}", "A newer kmatrix may know its layout.")
            (entry / "root" / path).rename(entry / name)
        remove_tree(entry / "root")

    manifest = {"packages": {p.name: [p.version, p.sha256] for p in packages}, "files": _PROGRAMS}
    entry = cache.cached("loaders", manifest, unpack, "shim and GRUB")
    return {f"EFI/BOOT/{name}": entry / name for name in _PROGRAMS}


def authorities() -> list[x509.Certificate]:
    """Debian's certificates, which shim has built in and hands on to each kernel."""
    program, found = programs()["EFI/BOOT/BOOTX64.EFI"].read_bytes(), []
    for match in re.finditer(rb"\x30\x82(..)\x30\x82", pe.without_signatures(program), re.DOTALL):
        with contextlib.suppress(ValueError):
            der = program[match.start() :][: 4 + int.from_bytes(match[1], "big")]
            found.append(x509.load_der_x509_certificate(der))
    # The others are those that it revokes.
    return [each for each in found if each.subject == each.issuer]


def configuration(
    folder: Path, launcher: Path, cmdline: str, console: str, pair: KeyPair | None
) -> grub.Files:
    """The files that steer the signed GRUB. `pair` is the key that has to be enrolled, if one has."""
    files: dict[str, Path | bytes] = {}
    first = ""
    if pair:
        # GRUB cannot read shim's list of keys, but it can have shim check something that the key has signed.
        signing.sign_kernel(launcher, folder / "sample", pair)
        files = {_SAMPLE: folder / "sample", CERTIFICATE: pair.der}
        first += _enrolment(pair.fingerprint)
    if not launcher.read_bytes()[_XLOADFLAGS] & _XLF_EFI_HANDOVER_64:
        # Under Secure Boot this GRUB's `linux` needs that entry point, which newer kernels often lack.
        arguments = f"initrd=/kmatrix/initrd {grub.arguments(cmdline)}"
        start = f"if chainloader /kmatrix/vmlinuz {arguments}; then boot; fi"
        first += f'if [ "$shim_lock" = y ]; then\n    {start}\nfi\n'
    causes = "too little memory, damage, or a signature that this machine has revoked"
    return files | {_CONFIGURATION: grub.configuration(cmdline, console, first, causes).encode()}


def _enrolment(fingerprint: str) -> str:
    """A script that goes on only once shim accepts the key. Until then it offers shim's key manager."""
    screen = f"""\

{words.PREFIX}{words.STOPPED}{NOT_ENROLLED}

To enrol that key, once for this machine:

  1. Press Esc for shim's key manager, and there any key within 10 seconds.
  2. Choose "Enroll key from disk", the volume KMATRIX, and {CERTIFICATE}.
  3. "View key 0" has to show this fingerprint:
     {fingerprint}
  4. Choose "Continue", "Yes" and "Reboot", and boot from this stick again.

The machine will then boot whatever that key has signed.
"""
    lines = "".join(f"        echo {grub.quoted(line)}\n" for line in screen.splitlines())
    return f"""\
if [ "$shim_lock" = y ]; then
    until chainloader /{_SAMPLE}; do
{lines}\
        while sleep --interruptible 3600; do true; done
        if chainloader /EFI/BOOT/mmx64.efi; then boot; fi
    done
fi
"""
