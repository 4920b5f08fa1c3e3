"""Finding the image on a host's disks. Nothing can be written until its place is proven."""

import contextlib
import os
from collections.abc import Iterable

from kmatrix.agent import disks, sysfs
from kmatrix.agent.hosted import dm, md
from kmatrix.agent.machine import Stop
from kmatrix.formats.launch import Proof, Site, Ticket


def devices() -> list[str]:
    """Every disk and partition."""
    found = []
    for disk in disks.present():
        name = os.path.basename(disk)
        found += [disk, *(f"/dev/{os.path.basename(p)}" for p in sysfs.children(f"/sys/block/{name}", name))]
    return found


def search(ticket: Ticket, paths: Iterable[str]) -> list[str]:
    """The array's members, or else the one device with the image. Raises Stop unless just these are there."""
    site, members, marked = ticket.site, {}, []
    for path in paths:
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            if member := md.read_member(file.fileno()):
                if member.array == site.array:
                    members[path] = member
            elif file.seek(0, os.SEEK_END) == site.size and ticket.mark.holds(site, file.fileno()):
                marked.append(path)
    if site.array:
        if flaw := md.flaw(members):
            raise Stop(f"the host's RAID1 array is not whole: {flaw}. Nothing was written to it")
        return list(members)
    if not marked:
        raise Stop("no disk holds the image where the host said. Name its driver in machine.modules")
    if len(marked) > 1:
        raise Stop(f"{' and '.join(marked)} both hold the image, so they may be halves of a mirror")
    return marked


def attach(site: Site, paths: list[str], proofs: Iterable[Proof]) -> str:
    """A device that holds the image from its first byte, out of what `search` found."""
    path = paths[0]
    if site.array:
        md.assemble(paths)
        path = md.DEVICE
    with open(path, "rb", buffering=0) as file:
        if not all(proof.holds(site, file.fileno()) for proof in proofs):
            raise Stop("the image has moved or changed since it was launched. Nothing was written")
    if site.array:
        md.allow_writes()
    return dm.join(path, site.extents) if site.extents else path
