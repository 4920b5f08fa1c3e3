"""Whether the host can leave, and whether its next boot will get as far as SSH."""

import itertools
import os
import re
from collections.abc import Sequence

from kmatrix.host.errors import BadInput, Failure
from kmatrix.linux import kexec, sysfs
from kmatrix.targets.launch import storage
from kmatrix.targets.launch.system import HostSystem
from kmatrix.targets.stick import references
from kmatrix.targets.stick.devices import TAGS, Volume
from kmatrix.targets.stick.references import Reference

_NOT_ON_A_DISK = ("rootfs", "tmpfs", "ramfs", "overlay", "aufs", "squashfs", "nfs", "nfs4")
_INHERITED, _INHERITED_LIMIT = ("console=", "reboot="), 160
_SYSTEMD_THAT_JUMPS = 246
# A boot goes on without swap and without a file server, and systemd makes the source of a bind mount.
_DISPENSABLE = re.compile(r"swap|none|ignore|cifs|smb3|nfs4?|fuse\..*|mergerfs|ceph|glusterfs|davfs")
# Those that only their own driver mounts.
_FAMILIES = {"ext2": "ext", "ext3": "ext", "ext4": "ext", "xfs": "xfs", "btrfs": "btrfs", "vfat": "vfat"}


def check_host(system: HostSystem) -> None:
    if not sysfs.exists("/run/systemd/system") or sysfs.read("/run/systemd/container"):
        raise Failure(
            "launch needs a machine that systemd runs, and not a container, to shut it down cleanly",
            "Run it on the server itself.",
        )
    if not system.is_root():
        raise BadInput("launch needs root, also to check", "Run it with sudo.")
    if obstacle := kexec.obstacle():
        raise Failure(*obstacle)
    if sysfs.read("/sys/hypervisor/type") == "xen":
        raise Failure(
            "this machine runs under Xen, where a kexec often does not arrive or loses the disks",
            "Boot the image as the disk of a guest of its own.",
        )
    _check_shutdown(system)
    kind = [mount.kind for mount in storage.mounts() if mount.point == "/"][-1:]
    if kind and kind[0] in _NOT_ON_A_DISK:
        hint = "Launch from the installed system, not from a rescue system."
        raise Failure(f"the root file system is {kind[0]}, so a reset may not lead back here", hint)
    for device in sysfs.children("/sys/block", "dm-"):
        if sysfs.read(f"{device}/dm/uuid").startswith("CRYPT-LUKS"):
            raise Failure(
                f"{sysfs.read(f'{device}/dm/name')} is a LUKS volume, so after a reset the host "
                "may wait for a passphrase that nobody is there to type"
            )


def _check_shutdown(system: HostSystem) -> None:
    """Two kinds of shutdown end by running the program kexec, and merely reboot if it is missing."""
    folders = ("/usr/sbin", "/usr/bin", "/sbin", "/bin")
    if any(os.access(sysfs.real(f"{folder}/kexec"), os.X_OK) for folder in folders):
        return
    if any(sysfs.exists(f"/run/initramfs/{name}") for name in (".need_shutdown", "lib/dracut-lib.sh")):
        who = "dracut, which ends this host's shutdown,"
    elif (version := system.systemd_version()) < _SYSTEMD_THAT_JUMPS:
        who = f"systemd {version}"
    else:
        return
    raise Failure(f"{who} needs the program kexec, and would reboot instead", "Install kexec-tools.")


def inherited_parameters(cmdline: str) -> tuple[str, ...]:
    """Where the provider listens, and how this machine resets. The rest may hold secrets, and stays."""
    for_kernel = itertools.takewhile("--".__ne__, re.findall(r'(?:"[^"]*"?|\S)+', cmdline))
    found = tuple(word for word in for_kernel if word.startswith(_INHERITED))
    if len(" ".join(found)) > _INHERITED_LIMIT:
        raise Failure(f"the host's console= and reboot= take more than {_INHERITED_LIMIT} bytes")
    return found


def check_next_boot(volumes: Sequence[Volume], image: str) -> None:
    """`image` is the path of the device that is the image, if one is."""
    references.refuse(image, references.naming([volume for volume in volumes if volume.path == image]))
    for mount in references.mounts():
        if mount.needed and (flaw := _flaw(volumes, mount)):
            raise Failure(
                f"the host would come back in emergency mode, without SSH, because {flaw}:\n  {mount}",
                "Mend or remove that line, or add the option nofail.",
            )
    for entry in references.encrypted():
        if entry.needed and any(v.file_system == "crypto_LUKS" and entry.names(v) for v in volumes):
            raise Failure(
                f"the host would wait for a passphrase that nobody is there to type:\n  {entry}",
                "Add the option noauto to that line, and to its mount.",
            )


def _flaw(volumes: Sequence[Volume], mount: Reference) -> str:
    source = mount.source
    if _DISPENSABLE.fullmatch(mount.kind) or {"bind", "rbind"} & set(mount.options) or source == "/dev/root":
        return ""
    if mount.kind == "bcachefs" and ":" in source:  # a list of devices
        return ""
    if source.partition("=")[0] not in (*TAGS, "ID") and not source.startswith("/dev/"):
        is_file = source.startswith("/") and ("loop" in mount.options or mount.kind in _FAMILIES)
        return f"{source} is missing" if is_file and not sysfs.exists(source) else ""
    if mount.kind in ("tmpfs", "devpts"):  # their source is only a name, as in /dev/shm
        return ""
    found = [volume for volume in volumes if mount.names(volume)]
    if not found:
        return f"there is no device {source}"
    mounted = {now.device for now in storage.mounts()}
    # udev names no type where it finds two signatures, and the mount works all the same.
    if any(not volume.file_system and volume.number in mounted for volume in found):
        return ""
    wanted = _FAMILIES.get(mount.kind)
    if any(_FAMILIES.get(v.file_system) == wanted if wanted else v.file_system for v in found):
        return ""
    return f"{found[0].path} holds {found[0].file_system or 'no file system'}"
