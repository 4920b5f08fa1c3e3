"""The parts of each kernel's initrd."""

import functools
from collections.abc import Mapping
from pathlib import Path

from kmatrix.formats.plan import Stamp
from kmatrix.formats.text import words
from kmatrix.host.console import say, warn
from kmatrix.initramfs import archive
from kmatrix.initramfs.archive import Compression
from kmatrix.initramfs.files import Rootfs
from kmatrix.initramfs.layers import agent_layer, stamp_layer
from kmatrix.initramfs.modules import modules_layer
from kmatrix.kernels.kernel import Kernel

SIZE_LIMIT = 12_000_000


class Initrds:
    def __init__(self, rootfs: Rootfs, workloads: Mapping[str, Path], stamp: Stamp) -> None:
        self._shared = (rootfs.cpio, agent_layer(rootfs, workloads))
        self._extra_modules = stamp.settings.modules
        self._default_rootfs = bool(rootfs.python)
        self._stamp = stamp_layer(stamp)
        self._common = functools.cache(self._compress)
        self._modules = functools.cache(archive.compressed)
        self._layers: dict[tuple[Path, Path | None], Path | None] = {}

    def parts(self, kernel: Kernel) -> list[bytes]:
        compression = archive.compression_for(kernel.options)
        *shared, stamp = self._common(compression)
        if (key := (kernel.image, kernel.modules)) not in self._layers:
            self._layers[key] = modules_layer(
                kernel, self._extra_modules, default_rootfs=self._default_rootfs
            )
        modules = self._layers[key]
        return [*shared, *([self._modules(modules, compression)] if modules else []), stamp]

    def _compress(self, compression: Compression) -> list[bytes]:
        parts = [archive.compressed(cpio, compression) for cpio in self._shared]
        total = sum(map(len, parts))
        say(f"The initramfs is {words.size(total)} with {compression}, before modules")
        if total > SIZE_LIMIT * (3 if compression == "no compression" else 1):
            warn("every hop reads and unpacks the initramfs. A workload's large files belong in a pack")
        return [*parts, archive.compress(self._stamp, compression)]
