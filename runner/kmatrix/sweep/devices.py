"""What a block device is, and what uses it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kmatrix.host import process

_COLUMNS = "PATH,TYPE,SIZE,MODEL,FSTYPE,LABEL,MOUNTPOINTS,LOG-SEC,RO"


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
