"""A `[kernels.NAME]` table, checked."""

from dataclasses import dataclass


@dataclass(frozen=True)
class KernelSpec:
    name: str
