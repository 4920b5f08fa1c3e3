"""The workloads of a matrix, checked."""

from dataclasses import dataclass


@dataclass(frozen=True)
class WorkloadSpec:
    name: str
