"""What `kmatrix launch` tells the agent, and how both reach an image that lies in pieces on a host's disk."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from kmatrix.formats.blob import Blob
from kmatrix.formats.encoding import codec, cpio

LAUNCH_INFO = "/kmatrix-ticket.json"
# For every kernel of a launched sweep. After a panic the IPMI driver would give its watchdog 255 s, and
# a controller that keeps counting through the reset would then reset the host's own system.
LAUNCHED_PARAMETERS = ("kmatrix.hosted=1", "ipmi_watchdog.panic_wdt_timeout=1")
CHUNK = 1 << 20
# LVM puts it into one of the first four sectors, with the physical volume's UUID.
LABEL, _LABEL_AREA = b"LABELONE", 2048


@dataclass(frozen=True)
class Location:
    """The block device under the image: the RAID1 array with the UUID `array`, or else one of `size` bytes.

    `extents` are the stretches of it that make up the image, in order. With none, the device is the image.
    `label` is what `read_label` gives, for a physical volume that is no array.
    """

    size: int
    extents: tuple[Blob, ...] = ()
    array: str = ""
    label: str = ""

    def on_member(self, data_offset: int) -> "Location":
        """The same image on a member of the array, whose data starts there."""
        return Location(self.size, tuple(Blob(data_offset + e.offset, e.size) for e in self.extents))

    def pieces(self, area: Blob) -> Iterator[tuple[int, int]]:
        """The offsets and sizes on the device of an area of the image, in pieces that are quick to read."""
        start = 0
        for extent in self.extents or (Blob(0, self.size),):
            end = min(start + extent.size, area.offset + area.size)
            for at in range(max(start, area.offset), end, CHUNK):
                yield extent.offset + at - start, min(CHUNK, end - at)
            start += extent.size

    def digest(self, device: int, areas: Iterable[Blob]) -> str:
        found = hashlib.sha256()
        for area in areas:
            for offset, size in self.pieces(area):
                found.update(os.pread(device, size, offset))
        return found.hexdigest()


def read_label(device: int) -> str:
    """A digest that tells this physical volume of LVM from any other. Empty if the device is none."""
    start = os.pread(device, _LABEL_AREA, 0)
    return hashlib.sha256(start).hexdigest() if LABEL in start else ""


@dataclass(frozen=True)
class Proof:
    """These areas of the image have this digest."""

    areas: tuple[Blob, ...]
    digest: str

    def holds(self, site: Location, device: int) -> bool:
        return site.digest(device, self.areas) == self.digest


@dataclass(frozen=True)
class ImagePart:
    """What one physical volume holds of an image: the stretches `in_image`, one after the other.

    The proofs count from the part's own first byte, and may cover nothing.
    """

    site: Location
    mark: Proof
    writable: Proof
    in_image: tuple[Blob, ...] = ()


@dataclass(frozen=True)
class LaunchInfo:
    """One launch. It travels from kernel to kernel as the first part of the initrd.

    `mark` covers the journal's record of this launch, which no other place on any disk holds. `writable`
    covers all that the sweep may write to, as the host left it. `deadline` is a time on the machine's
    battery clock, by which every kernel sets its own. `parameters` come from the host's command line.

    An image on several physical volumes has `parts`. Its `site` is then one that no disk matches, so that
    an agent that knows nothing of parts stops.
    """

    site: Location
    mark: Proof
    writable: Proof
    parameters: tuple[str, ...] = ()
    deadline: float | None = None
    rehearsal: bool = False
    without_watchdog: bool = False
    parts: tuple[ImagePart, ...] = ()

    def as_archive(self) -> bytes:
        """Uncompressed, which may come before parts of any compression, and before early microcode."""
        return cpio.archive([cpio.member(LAUNCH_INFO[1:], 0o100400, codec.encode(self))])
