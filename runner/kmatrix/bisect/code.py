"""Whether two builds are the same program, though each has a version string of its own."""

import hashlib
import re

from kmatrix.kernels.kernel import Kernel
from kmatrix.kernels.prebuilt.bzimage import read_header
from kmatrix.kernels.prebuilt.shipped_config import unpacked

# The ELF note with the linker's hash of the whole file, and so of the version string too.
_BUILD_ID = re.compile(rb"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0.{20}", re.DOTALL)


def code_digest(kernel: Kernel) -> str:
    """Of the unpacked kernel and its modules, with their data."""
    files = [kernel.image.read_bytes()[read_header(kernel.image).payload]]
    files += [path.read_bytes() for path in sorted(kernel.modules.rglob("*.ko*"))] if kernel.modules else []
    number, digest = kernel.version.split()[0], hashlib.sha256()
    for content in map(unpacked, files):
        for own in (number, kernel.release):
            content = content.replace(own.encode(), b"")
        digest.update(_BUILD_ID.sub(b"", content))
    return digest.hexdigest()
