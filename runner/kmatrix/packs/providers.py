"""Which of Debian's packages holds a library or an interpreter."""

import functools
import posixpath
import re
from collections.abc import Iterator

from kmatrix.host import debian, process
from kmatrix.host.errors import Failure

# Common files whose packages are not named after them.
_EXCEPTIONS = {
    r"ld-linux-x86-64\.so\.2|lib(c|m|dl|rt|pthread|util|resolv|anl|mvec)\.so\.\d": "libc6",
    r"ld-linux\.so\.2": "libc6-i386",
    r"ld-musl-x86_64\.so\.1": "musl",
    r"libz\.so\.1": "zlib1g",
    r"libcrypto\.so\.3": "libssl3",
    r"python": "python-is-python3",
    r"node": "nodejs",
    r"Rscript": "r-base-core",
}


@functools.cache
def package_of(file: str) -> str | None:
    """None if it is not found. The index of all files is not read, since that is a large download."""
    for name in _candidates(posixpath.basename(file)):
        try:
            return debian.archive().package(name).name
        except Failure:
            continue
    return None


def _candidates(name: str) -> Iterator[str]:
    yield from (package for pattern, package in _EXCEPTIONS.items() if re.fullmatch(pattern, name))
    stem, _, version = name.lower().replace("_", "-").partition(".so")
    version = version.lstrip(".")
    # Debian's policy names a library's package after it: libstdc++6, libgcc-s1, libpcre2-8-0.
    yield f"{stem}-{version}" if version and stem[-1:].isdigit() else stem + version
    try:
        owners = process.run(["dpkg-query", "--search", f"*/{name}"], check=False).stdout
    except Failure:
        return
    # This machine may know, if it is of Debian's family. The suffix is that of releases after Debian 12.
    for owner in re.findall(r"^([a-z0-9][a-z0-9+.-]+)(?::amd64)?: \S*/(?:s?bin|lib)/", owners.decode(), re.M):
        yield owner.removesuffix("t64")
