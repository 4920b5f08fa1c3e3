"""What a block device is, and what uses it."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kmatrix.host import process

_COLUMNS = "PATH,TYPE,SIZE,MODEL,FSTYPE,LABEL,MOUNTPOINTS,LOG-SEC,RO"
TAGS = ("UUID", "LABEL", "PARTUUID", "PARTLABEL")


@dataclass(frozen=True)
class Device:
    """`kind` is lsblk's: disk, part, raid1, lvm, crypt. `children` are partitions and what is built on it."""

    path: str
    kind: str
    size: int
    sector: int
    read_only: bool
    content: str
    mounts: tuple[str, ...]
    children: tuple["Device", ...]

    def family(self) -> list["Device"]:
        return [self, *(member for child in self.children for member in child.family())]


@dataclass(frozen=True)
class Volume:
    """A block device as fstab and its like can name it. `tags` holds its UUID, LABEL and so on."""

    path: str
    number: str = ""
    file_system: str = ""
    tags: dict[str, str] = field(default_factory=dict)


def volumes(*paths: Path) -> list[Volume]:
    """Of these devices and their partitions, or else of all."""
    columns = ",".join(["KNAME", "MAJ:MIN", "FSTYPE", *TAGS])
    listing = process.output(["lsblk", "--json", "--list", "--paths", f"--output={columns}", *paths])
    return [
        Volume(
            row["kname"],
            row["maj:min"].strip(),
            row["fstype"] or "",
            {tag: row[tag.lower()] for tag in TAGS if row[tag.lower()]},
        )
        for row in json.loads(listing)["blockdevices"]
    ]


def inspect(path: Path) -> Device:
    listing = process.output(["lsblk", "--json", "--tree", "--bytes", f"--output={_COLUMNS}", path])
    return parse(json.loads(listing)["blockdevices"][0])


def parse(row: dict[str, Any]) -> Device:
    return Device(
        path=row["path"],
        kind=row["type"],
        size=row["size"],
        sector=row["log-sec"],
        read_only=row["ro"],
        content=" ".join(row[column].strip() for column in ("model", "fstype", "label") if row[column]),
        mounts=tuple(filter(None, row["mountpoints"])),
        children=tuple(map(parse, row.get("children", ()))),
    )
