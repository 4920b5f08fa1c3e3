"""Files outside the tree that go into a kernel, because an option or a flag names them."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from kmatrix.host import cache
from kmatrix.kernels.config.dotconfig import unquote
from kmatrix.plan.kernel_spec import Toolchain

# Other options with a path, such as MODPROBE_PATH, mean one on the machine that boots the kernel.
_READ_BY_THE_BUILD = (
    "ACPI_CUSTOM_DSDT_FILE",
    "BOOT_CONFIG_EMBED_FILE",
    "CFG80211_EXTRA_REGDB_KEYDIR",
    "INITRAMFS_SOURCE",
    "IPE_BOOT_POLICY",
    "MODULE_SIG_KEY",
    "SYSTEM_BLACKLIST_HASH_LIST",
    "SYSTEM_REVOCATION_KEYS",
    "SYSTEM_TRUSTED_KEYS",
    "UNUSED_KSYMS_WHITELIST",
)
_PATH = re.compile(r"(?:^|[\s=,@]|-include|-imacros|-T)(/[^\s,]+)")
# Any other folder may be a whole toolchain, or only a prefix to be replaced.
_FOLDER = re.compile(r"(?:^|\s)(?:-I\s*|-fprofile-use=)(/\S+)")


def digests(options: Mapping[str, str], toolchain: Toolchain) -> dict[str, str]:
    """By path. One that is missing is for the build to complain of."""
    return {
        str(path): cache.folder_digest(path) if path.is_dir() else cache.file_digest(path)
        for path in (*_of_options(options), *_of_variables(toolchain))
        if path.is_absolute() and os.access(path, os.R_OK) and (path.is_dir() or path.is_file())
    }


def _of_options(options: Mapping[str, str]) -> Iterator[Path]:
    def words(name: str) -> list[str]:
        return unquote(options.get(name, "")).split()

    for name in _READ_BY_THE_BUILD:
        yield from map(Path, words(name))
    yield from (Path(*words("EXTRA_FIRMWARE_DIR"), name) for name in words("EXTRA_FIRMWARE"))


def _of_variables(toolchain: Toolchain) -> Iterator[Path]:
    for name, value in toolchain.make:
        if not name.startswith("HOST"):
            yield from filter(Path.is_file, map(Path, _PATH.findall(value)))
            yield from map(Path, _FOLDER.findall(value))
