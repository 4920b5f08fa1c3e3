"""A kernel that is ready to be put into an image."""

import functools
from dataclasses import dataclass, field
from pathlib import Path

from kmatrix.kernels.config.dotconfig import read_config


@dataclass(frozen=True)
class Kernel:
    """`release` and `version` are what `uname -r` and `uname -v` will say.

    `config` is its .config and `modules` its `lib/modules/RELEASE` folder, where it has them. `cmdline` is
    what it is normally booted with, for the host's own kernel. `origin` says where it came from.
    """

    image: Path
    release: str
    version: str
    compiler: str = ""
    config: Path | None = None
    modules: Path | None = None
    cmdline: tuple[str, ...] = ()
    origin: dict[str, str] = field(default_factory=dict)

    @functools.cached_property
    def options(self) -> dict[str, str] | None:
        """Its configuration by symbol, or None where that is unknown."""
        return read_config(self.config) if self.config else None
