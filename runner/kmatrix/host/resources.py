"""Files that ship with kmatrix: fragments, the overlay, workloads, examples."""

from pathlib import Path

PACKAGE = Path(__file__).resolve().parents[1]


def resource(path: str) -> Path:
    """`path` is relative to the top of the repository, which a wheel mirrors under `kmatrix/data`."""
    installed = PACKAGE / "data"
    return (installed if installed.is_dir() else PACKAGE.parents[1]) / path
