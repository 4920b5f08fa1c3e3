"""Finding the image on a host's disks. Nothing can be written until its place is proven."""

import contextlib
import os
from collections.abc import Iterable, Mapping, Sequence

from kmatrix.agent.machine import Stop
from kmatrix.agent.machines import disks
from kmatrix.formats.launch import LaunchInfo, Location, Proof
from kmatrix.linux import sysfs
from kmatrix.linux.block import dm, md


def devices() -> list[str]:
    """Every disk and partition."""
    found = []
    for disk in disks.present():
        name = os.path.basename(disk)
        found += [disk, *(f"/dev/{os.path.basename(p)}" for p in sysfs.children(f"/sys/block/{name}", name))]
    return found


def search(launch_info: LaunchInfo, paths: Iterable[str]) -> dict[str, Location]:
    """Where the image lies on each of the array's members, or else on the one device that has it.

    Raises Stop unless just these are there.
    """
    site, members, marked = launch_info.site, {}, []
    for path in paths:
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            if member := md.read_member(file.fileno()):
                if member.array == site.array:
                    members[path] = member
            elif file.seek(0, os.SEEK_END) == site.size and launch_info.mark.holds(site, file.fileno()):
                marked.append(path)
    if site.array:
        if flaw := md.flaw(members):
            raise Stop(f"the host's RAID1 array is not whole: {flaw}. Nothing was written to it")
        return {path: site.on_member(member.data_offset) for path, member in members.items()}
    if not marked:
        raise Stop("no disk holds the image where the host said. Name its driver in machine.modules")
    if len(marked) > 1:
        raise Stop(f"{' and '.join(marked)} both hold the image, so they may be halves of a mirror")
    return {marked[0]: site}


def attach(copies: Mapping[str, Location], proofs: Sequence[Proof]) -> str:
    """A device that holds the image from its first byte and nothing else, out of what `search` found."""
    for path, site in copies.items():
        with open(path, "rb", buffering=0) as file:
            if not all(proof.holds(site, file.fileno()) for proof in proofs):
                raise Stop("the image has moved or changed since it was launched. Nothing was written")
    joined = [
        dm.join(f"kmatrix{number}", path, site.extents) if site.extents else path
        for number, (path, site) in enumerate(copies.items())
    ]
    return md.mirror(joined) if len(joined) > 1 else joined[0]
