"""What an -insecure package says when it is installed, since it may become the default unasked."""

import shlex
from pathlib import Path

# Boot loaders put a release candidate below its release, as `sort -V` does with a tilde.
_NOTICE = """\
kmatrix_notice() {{
	highest=$(for image in "${{DPKG_ROOT:-}}"/boot/vmlinuz-* vmlinuz-{release}; do
		echo "${{image##*/vmlinuz-}}" | sed 's/^vmlinuz-//; s/-rc/~rc/'
	done | grep -v '[*]' | sort -V | tail -n 1 | sed 's/~rc/-rc/')
	echo
	echo "WARNING: Linux {release} is INSECURE: CPU mitigations are off in it."
	if [ "$highest" = {release} ]; then
		echo "It is the highest release in /boot, and so the DEFAULT boot entry from now on,"
		echo "unless the boot loader has been told to start another."
	else
		echo "Linux $highest is a higher release, so boot loaders start that one"
		echo "unless told otherwise. This one becomes the default when no higher one is left."
	fi
	echo "To go back, run: sudo apt purge linux-image-{release}"
	echo 'If it is running by then, first boot another kernel from "Advanced options" in GRUB.'
	echo
}}
# On exit, so that it is not lost among the lines of the initramfs and the boot loader.
[ "${{1:-}}" != configure ] || trap 'kmatrix_notice >&2' EXIT
"""


def add_notice(root: Path, release: str) -> None:
    """`root` is the unpacked image package."""
    script = root / "DEBIAN/postinst"
    first, _, rest = (script.read_text() if script.exists() else "#!/bin/sh\n").partition("\n")
    script.write_text(f"{first}\n{_NOTICE.format(release=shlex.quote(release))}{rest}")
    script.chmod(0o755)
