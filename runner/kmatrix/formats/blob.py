"""A stretch of the image."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Blob:
    """`offset` counts bytes from the start of the image."""

    offset: int
    size: int
    crc32: int = 0
