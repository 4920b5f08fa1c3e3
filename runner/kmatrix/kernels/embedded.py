"""The configuration that CONFIG_IKCONFIG leaves inside a compressed kernel."""

import zlib
from pathlib import Path

from kmatrix.host import process
from kmatrix.host.compression import unpacker
from kmatrix.kernels.bzimage import read_header

_MARK = b"IKCFG_ST\x1f\x8b"


def embedded_config(image: Path) -> str:
    """Its text, or nothing where the kernel has none."""
    payload = image.read_bytes()[read_header(image).payload]
    if program := unpacker(payload):
        # Kbuild appends the length to the stream, which these programs report after they have done the work.
        payload = process.run([program, "-dc"], feed=payload, check=False).stdout
    start = payload.find(_MARK)
    if start < 0:
        return ""
    return zlib.decompressobj(wbits=31).decompress(payload[start + len(_MARK) - 2 :]).decode(errors="replace")
