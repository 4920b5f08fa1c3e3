"""Creates, "compiles" and reads trees with the file count and sizes of a kernel's, as compilebench does."""

import ctypes
import os
import random
import sys
import time
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from measure import number, require, wanted

FILES_IN_A_FOLDER = 17
LARGEST = 4 << 20


class File(NamedTuple):
    path: str
    content: memoryview


def layout() -> tuple[list[str], list[File], list[File]]:
    """Folders, sources and objects: on average 11 kB for a source, and 75 kB of object for each C file."""
    seeded = random.Random(number("seed"))
    pool = memoryview(seeded.randbytes(2 * LARGEST))

    def content(median_log: float) -> memoryview:
        start = seeded.randrange(LARGEST)
        return pool[start : start + min(LARGEST, 1 + int(seeded.lognormvariate(median_log, 1.3)))]

    folders, sources, objects = [], [], []
    for tree in range(number("trees")):
        own = [f"trees/{tree}"]
        for index in range(number("files")):
            if index % FILES_IN_A_FOLDER == 0:
                # Early folders are the likeliest parents, which keeps the tree a few levels deep.
                own.append(f"{own[int(len(own) * seeded.random() ** 3)]}/d{len(own)}")
            stem, compiled = f"{own[-1]}/f{index}", seeded.random() < 0.45
            sources.append(File(stem + (".c" if compiled else ".h"), content(8.47)))
            if compiled:
                objects.append(File(f"{stem}.o", content(10.39)))
        folders += own
    return ["trees", *folders], sources, objects


def write(file: File) -> int:
    with open(file.path, "xb") as stream:
        return stream.write(file.content)


def read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as stream:
        return stream.readall()


def walk() -> Iterator[str]:
    return (f"{folder}/{name}" for folder, _, names in os.walk("trees") for name in names)


def flush() -> None:
    require(ctypes.CDLL(None).syncfs(os.open(".", os.O_RDONLY)) == 0, "the file system to flush")


def main(phase: str) -> None:
    folders, sources, objects = layout()
    if phase == "check":
        digest = 0
        for file in sources + objects:
            require(read(file.path) == bytes(file.content), f"{file.path} to hold what was written")
            digest = zlib.crc32(file.content, digest)
        print("@digest", digest)
        return
    if phase == "read" and not wanted(phase):
        return
    start, done = time.perf_counter(), 0
    if phase == "create":
        for folder in folders:
            os.mkdir(folder)
        done = sum(map(write, sources))
        flush()
    elif phase == "compile":
        for file in objects:
            read(file.path.removesuffix("o") + "c")
            done += write(file)
        flush()
    else:
        done = sum(len(read(path)) for path in walk())
    print("@metric", phase, done / 1e6 / (time.perf_counter() - start))
    require(
        phase != "read" or done == sum(len(f.content) for f in sources + objects), "every byte to be read"
    )


if __name__ == "__main__":
    main(sys.argv[1])
