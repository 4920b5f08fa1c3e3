"""Putting the host's CPUs back as they were, after they were woken for the jump."""

from pathlib import Path

from kmatrix.linux import sysfs


def asleep(root: Path) -> dict[Path, str]:
    """The switches that are off, each with the word that turns it off, in the order to do so."""
    folder = root / sysfs.CPU.lstrip("/")
    off = dict.fromkeys(sorted(folder.glob("cpu[0-9]*/online")), "0") | {smt_switch(root): "off"}
    return {path: word for path, word in off.items() if sysfs.read(str(path)) == word}


def smt_switch(root: Path) -> Path:
    return root / sysfs.CPU.lstrip("/") / "smt/control"


def restore(switches: dict[Path, str]) -> None:
    for path, word in switches.items():
        sysfs.write(str(path), word)
