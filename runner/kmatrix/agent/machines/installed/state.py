"""What a sweep of the installed system keeps on it, beside the folder with the results."""

from dataclasses import dataclass

from kmatrix.linux import sysfs

FOLDER = "/var/lib/kmatrix/system"
STATE, STORE = f"{FOLDER}/state.json", f"{FOLDER}/store"
# On the command line of every cell, with the plan's ID.
PARAMETER = "kmatrix.system"
# There once the usual kernel's registers or CPUs were changed for a jump.
ALTERED = "/run/kmatrix-system-altered"


@dataclass(frozen=True)
class SystemOptions:
    """Times are in seconds. `resumes` bounds the resets that nobody planned, and `pause` follows each.

    The machine has `settle` to become quiet, and is so while it uses at most the share `busy` of one CPU.
    A `rehearsal` is one boot. `cache` takes the place of root's own cache folder.
    """

    resumes: int = 12
    pause: int = 60
    settle: int = 180
    busy: float = 0.25
    deadline: float | None = None
    attended: bool = False
    rehearsal: bool = False
    cache: str = ""


@dataclass(frozen=True)
class Software:
    """`packages` holds each one's version, and `files` the size and time of each kernel and initramfs."""

    packages: dict[str, str]
    files: dict[str, str]


@dataclass(frozen=True)
class SweepState:
    """Only the copy of kmatrix that is stored with it reads it.

    `usual` is what `uname -rv` says on the usual kernel, and `boot` the ID of the boot that began the sweep.
    `failed` are the units that had failed by then. `for_init` is the end of the command line, from `--` on.
    `private` is a folder that no other user can find, with the workloads' files. `finished` counts the boots
    that were done when the usual kernel last went on, and `resumed` how many of `options.resumes` are spent.
    """

    plan: str
    options: SystemOptions
    usual: str
    boot: str
    software: Software
    failed: tuple[str, ...]
    modules: tuple[str, ...]
    for_init: str
    private: str
    finished: int = 0
    resumed: int = 0


def boot_id() -> str:
    return sysfs.read("/proc/sys/kernel/random/boot_id")


def in_a_cell() -> bool:
    return PARAMETER in sysfs.parameters()


def needs_reset() -> bool:
    """Whether only a reset brings back the usual kernel with its usual mitigations."""
    return in_a_cell() or sysfs.exists(ALTERED)
