"""What kmatrix lays over any root file system: the overlay, the agent, the workloads, the stamp."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path

from kmatrix.formats.encoding import codec
from kmatrix.formats.plan import STAMP, Stamp
from kmatrix.host import cache, process
from kmatrix.host.files import PACKAGE, resource
from kmatrix.initramfs import archive
from kmatrix.initramfs.agent_files import agent_sources
from kmatrix.initramfs.files import Rootfs
from kmatrix.packs import own_files

HOME = "usr/lib/kmatrix"
_PRECOMPILE = """
import sys
sys.path.insert(0, sys.argv[1])
from kmatrix.agent import precompiled
precompiled.store()
"""


def agent_layer(rootfs: Rootfs, workloads: Mapping[str, Path]) -> Path:
    """A cpio archive. `workloads` gives each one's folder of files."""
    sources = {str(path.relative_to(PACKAGE.parent)): path for path in agent_sources()}

    def make(entry: Path) -> None:
        root = entry / "root"
        shutil.copytree(resource("overlay"), root)
        (root / "init").chmod(0o755)
        for name, source in sources.items():
            (root / HOME / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, root / HOME / name)
        if rootfs.python:
            compile_all = ["-m", "compileall", "-q", "--invalidation-mode=unchecked-hash", "-d", f"/{HOME}"]
            process.run([*rootfs.python, *compile_all, root / HOME])
            process.run([*rootfs.python, "-c", _PRECOMPILE, root / HOME])
        for name, folder in workloads.items():
            shutil.copytree(folder, root / "workloads" / name, symlinks=True)
        (entry / "layer.cpio").write_bytes(archive.pack(root))
        shutil.rmtree(root)

    manifest = {
        "agent": cache.key({name: cache.file_digest(path) for name, path in sources.items()}),
        "overlay": cache.folder_digest(resource("overlay")),
        "workloads": {
            name: own_files.digest(own_files.listing(folder)) for name, folder in workloads.items()
        },
        "recipe": cache.recipe(__file__, archive.__file__),
        "precompiled for": rootfs.origin if rootfs.python else None,
    }
    return cache.cached("initramfs", manifest, make, "agent and workloads") / "layer.cpio"


def stamp_layer(stamp: Stamp) -> bytes:
    """The last part of every initrd, so that init can tell by it that all was unpacked."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder + STAMP)
        path.parent.mkdir(parents=True)
        path.write_bytes(codec.encode(stamp))
        return archive.pack(Path(folder))
