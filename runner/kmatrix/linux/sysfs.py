"""The kernel's small text files. Which of them exist differs with every kernel and machine.

Paths go in and come out as the running system spells them. They are looked up below `ROOT`.
"""

import os
import re

# Tests put a folder here, which then stands for the machine's /.
ROOT = ""
CPU = "/sys/devices/system/cpu"


def real(path: str) -> str:
    """What to give to `open` and its like."""
    return ROOT + path


def exists(path: str) -> bool:
    return os.path.exists(real(path))


def resolve(path: str) -> str:
    """With every link followed."""
    return os.path.realpath(real(path)).removeprefix(ROOT)


def link_name(path: str) -> str:
    """The last part of where a link leads, as a device's `driver` does. Empty if it is no link."""
    return os.path.basename(resolve(path)) if os.path.islink(real(path)) else ""


def matching(pattern: str) -> list[str]:
    import glob

    return [path.removeprefix(ROOT) for path in glob.glob(glob.escape(ROOT) + pattern, recursive=True)]


def read(path: str) -> str:
    """Empty where the file is missing or refuses to be read."""
    try:
        with open(real(path), "rb") as file:
            return file.read().decode(errors="replace").strip()
    except OSError:
        return ""


def write(path: str, text: str) -> bool:
    """Whether the kernel took it."""
    try:
        with open(os.open(real(path), os.O_WRONLY | os.O_TRUNC), "wb", buffering=0) as file:
            # A sysctl takes as many numbers as it holds, and leaves the rest.
            return not text.encode()[file.write(text.encode()) :].strip()
    except OSError:
        return False


def children(folder: str, prefix: str = "") -> list[str]:
    try:
        return sorted(f"{folder}/{name}" for name in os.listdir(real(folder)) if name.startswith(prefix))
    except OSError:
        return []


def cpus(which: str) -> list[int]:
    """`which` is online or present."""
    ranges = (part.split("-") for part in read(f"{CPU}/{which}").split(",") if part)
    return [cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1)]


def fields(path: str) -> dict[str, str]:
    """The first paragraph of a file of `name: value` lines."""
    pairs = (line.partition(":") for line in read(path).partition("\n\n")[0].splitlines())
    return {name.strip(): value.strip() for name, _, value in pairs}


def unescaped(word: str) -> str:
    """A field of fstab or of the kernel's lists of mounts, which write a space as \\040."""
    return re.sub(r"\\([0-3][0-7]{2})", lambda code: chr(int(code[1], 8)), word)


def parameters() -> dict[str, str]:
    """The kernel's command line. Of a repeated parameter, the last counts."""
    return {name: value for name, _, value in (word.partition("=") for word in read("/proc/cmdline").split())}
