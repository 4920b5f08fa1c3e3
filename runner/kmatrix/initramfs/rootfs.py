"""A root file system, whoever made it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Rootfs:
    """`cpio` is an uncompressed newc archive. `origin` is what the report says of it, `name` first.

    `python` runs its interpreter on the building machine, where that is possible, to precompile the agent.
    """

    cpio: Path
    origin: dict[str, str]
    python: tuple[str, ...] = ()
