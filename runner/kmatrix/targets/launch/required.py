"""Whether the host's next boot will find what it cannot do without. If not, it stops before SSH is up."""

import re
from collections.abc import Sequence
from pathlib import Path

from kmatrix.host.errors import Failure
from kmatrix.targets.launch import layout
from kmatrix.targets.stick import references
from kmatrix.targets.stick.devices import TAGS, Volume
from kmatrix.targets.stick.references import Reference

# A boot goes on without swap and without a file server, and systemd makes the source of a bind mount.
_DISPENSABLE = re.compile(r"swap|none|ignore|cifs|smb3|nfs4?|fuse\..*|mergerfs|ceph|glusterfs|davfs")
# Those that only their own driver mounts.
_FAMILIES = {"ext2": "ext", "ext3": "ext", "ext4": "ext", "xfs": "xfs", "btrfs": "btrfs", "vfat": "vfat"}


def check(root: Path, volumes: Sequence[Volume], image: str) -> None:
    """`image` is the path of the device that is the image, if one is."""
    references.refuse(image, references.naming(root, [volume for volume in volumes if volume.path == image]))
    for mount in references.mounts(root):
        if mount.needed and (flaw := _flaw(root, volumes, mount)):
            raise Failure(
                f"the host would come back in emergency mode, without SSH, because {flaw}:\n  {mount}",
                "Mend or remove that line, or add the option nofail.",
            )
    for entry in references.encrypted(root):
        if entry.needed and any(v.file_system == "crypto_LUKS" and entry.names(root, v) for v in volumes):
            raise Failure(
                f"the host would wait for a passphrase that nobody is there to type:\n  {entry}",
                "Add the option noauto to that line, and to its mount.",
            )


def _flaw(root: Path, volumes: Sequence[Volume], mount: Reference) -> str:
    source = mount.source
    if _DISPENSABLE.fullmatch(mount.kind) or {"bind", "rbind"} & set(mount.options) or source == "/dev/root":
        return ""
    if mount.kind == "bcachefs" and ":" in source:  # a list of devices
        return ""
    if source.partition("=")[0] not in (*TAGS, "ID") and not source.startswith("/dev/"):
        is_file = source.startswith("/") and ("loop" in mount.options or mount.kind in _FAMILIES)
        return f"{source} is missing" if is_file and not (root / source.lstrip("/")).exists() else ""
    if mount.kind in ("tmpfs", "devpts"):  # their source is only a name, as in /dev/shm
        return ""
    found = [volume for volume in volumes if mount.names(root, volume)]
    if not found:
        return f"there is no device {source}"
    mounted = {now.device for now in layout.mounts(root)}
    # udev names no type where it finds two signatures, and the mount works all the same.
    if any(not volume.file_system and volume.number in mounted for volume in found):
        return ""
    wanted = _FAMILIES.get(mount.kind)
    if any(_FAMILIES.get(v.file_system) == wanted if wanted else v.file_system for v in found):
        return ""
    return f"{found[0].path} holds {found[0].file_system or 'no file system'}"
