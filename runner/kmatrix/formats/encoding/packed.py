"""Bulky bytes as the text that a record can hold: zlib's format, in Base64."""

import binascii
import zlib

from kmatrix.formats.workloads import LARGEST_KEEP_MB

_LARGEST = LARGEST_KEEP_MB * 10**6


def packed(data: bytes, level: int = 6) -> str:
    return binascii.b2a_base64(zlib.compress(data, level), newline=False).decode()


def unpacked(text: str) -> bytes:
    """Raises ValueError unless `packed` made it."""
    stream = zlib.decompressobj()
    try:
        data = stream.decompress(binascii.a2b_base64(text), _LARGEST + 1)
    except zlib.error as error:
        raise ValueError(str(error)) from None
    if not stream.eof:
        raise ValueError("it is cut short, or too large")
    return data
