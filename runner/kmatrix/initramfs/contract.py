"""What every root file system holds, whoever made it. docs/buildroot.md gives the same in words.

Buildroot's post-build step runs this module with a Python that has only the standard library.
"""

import functools
import posixpath
import re
import stat
import sys
from collections.abc import Iterator
from pathlib import Path

from kmatrix.host.elf import needs
from kmatrix.initramfs.agent_files import standard_modules
from kmatrix.initramfs.files import File, Files, read_folder, real_path, regular_file

OLDEST_KERNEL = (4, 15)
OLDEST_PYTHON = (3, 11)

PATH = ("/usr/sbin", "/usr/bin", "/sbin", "/bin")
PROGRAMS = ("python3", "kexec", "sh", "cat", "chroot", "modprobe", "mount", "poweroff", "reboot", "sleep")
# Run by path: the one by /init and the agent, the other by the kernel.
FIXED_PATHS = ("/bin/sh", "/sbin/modprobe")
# The kernel opens the console before /init can mount a /dev.
DEVICE_NODES = {"/dev": File(stat.S_IFDIR | 0o755), "/dev/console": File(stat.S_IFCHR | 0o600, device=(5, 1))}
# Mount points, and where kmatrix lays its own files: there the kernel would put an empty folder in the
# place of a link.
FOLDERS = ("/dev", "/etc", "/proc", "/sys", "/usr", "/usr/lib")

# Python is built without a C module whose library it does not find, and the wrapper then fails or is
# useless. Wrapper: the C modules behind it, with | between the names that one has had.
C_MODULES = {
    "base64": ("binascii", "_struct"),
    "bz2": ("_bz2",),
    "csv": ("_csv",),
    "ctypes": ("_ctypes", "_struct"),
    "dataclasses": ("_opcode",),
    "gzip": ("zlib", "_struct"),
    "hashlib": ("_sha2|_sha256|_hashlib",),
    "lzma": ("_lzma",),
    "random": ("_random", "math"),
    "socket": ("_socket", "select"),
    "struct": ("_struct",),
    "subprocess": ("_posixsubprocess", "select", "math"),
}
# Part of every interpreter, so there is no file to look for.
_CORE = {
    *("_thread", "atexit", "builtins", "errno", "faulthandler", "gc", "itertools", "marshal", "pwd", "sys"),
    "time",
}


@functools.cache
def python_modules() -> list[str]:
    direct = {name.partition(".")[0] for name in standard_modules()}
    return sorted({"encodings", *direct, *(c for name in direct for c in C_MODULES.get(name, ()))} - _CORE)


def breaches(files: Files) -> list[str]:
    """Each way in which `files` falls short, in a line. Device nodes are checked apart."""
    programs = {name: _on_path(files, name) for name in PROGRAMS}
    found = [path for path in programs.values() if path]
    lines = []
    if missing := [name for name, path in programs.items() if not path]:
        lines.append(f"programs are missing: {', '.join(missing)}")
    for path in FIXED_PATHS:
        if programs[posixpath.basename(path)] and not regular_file(files, path):
            lines.append(f"{path} is missing")
    if (modprobe := programs["modprobe"]) and _is_busybox_without_xz(files[modprobe].data):
        lines.append("modprobe cannot read .ko.xz files: BusyBox lacks CONFIG_FEATURE_SEAMLESS_XZ")
    if python := programs["python3"]:
        lines += _python_breaches(files, python)
        found += _extensions(files)
    lines += _linking_breaches(files, found)
    if missing := [path for path in FOLDERS if _kind(files, path) != stat.S_IFDIR]:
        lines.append(f"folders are missing, or are links: {', '.join(missing)}")
    return lines


def missing_devices(files: Files) -> list[str]:
    return [
        f"the device node {path} is missing (character device {node.device[0]}:{node.device[1]})"
        for path, node in DEVICE_NODES.items()
        if stat.S_ISCHR(node.mode)
        and (_kind(files, path) != stat.S_IFCHR or files[path].device != node.device)
    ]


def _python_library(files: Files) -> tuple[str, tuple[int, int]] | None:
    """The folder and version of the standard library that `python3` would use."""
    program = _on_path(files, "python3") or ""
    name = posixpath.basename(program)
    minor = name.removeprefix("python3.") if re.fullmatch(r"python3\.\d+", name) else r"\d+"
    landmark = re.compile(rf"(.*/lib(?:64)?/python3\.({minor}))/(?:os\.pyc?|lib-dynload)")
    matches = [match for path in files if (match := landmark.fullmatch(path))]
    return max(((m[1], (3, int(m[2]))) for m in matches), key=lambda found: found[1], default=None)


def _kind(files: Files, path: str) -> int:
    return stat.S_IFMT(files[path].mode) if path in files else 0


def _on_path(files: Files, name: str) -> str | None:
    for folder in PATH:
        if (file := regular_file(files, f"{folder}/{name}")) and file.mode & 0o111 and file.data:
            return real_path(files, f"{folder}/{name}")
    return None


def _is_busybox_without_xz(program: bytes) -> bool:
    # Its message "no gzip/bzip2/xz magic" lists the formats that it was built to read.
    return b"BusyBox v" in program and b"/xz magic" not in program


def _dotted(version: tuple[int, ...]) -> str:
    return f"{version[0]}.{version[1]}"


def _extensions(files: Files) -> list[str]:
    """The shared objects among the modules that the agent needs."""
    if not (library := _python_library(files)):
        return []
    names = {name for choice in python_modules() for name in choice.split("|")}
    folder = f"{library[0]}/lib-dynload/"
    return [p for p in files if p.endswith(".so") and p.removeprefix(folder).partition(".")[0] in names]


def _python_breaches(files: Files, python: str) -> Iterator[str]:
    if not (library := _python_library(files)):
        yield "Python's standard library is missing"
        return
    folder, version = library
    if version < OLDEST_PYTHON:
        yield f"Python is {_dotted(version)}, and the agent needs {_dotted(OLDEST_PYTHON)} or later"
        return
    shared = [p for p in files if posixpath.basename(p).startswith(f"libpython{_dotted(version)}")]
    linked_in = (name for p in (python, *shared) for name in re.findall(rb"PyInit_(\w+)", files[p].data))
    compiled = {name.decode() for name in linked_in}
    compiled |= {posixpath.basename(path).partition(".")[0] for path in _extensions(files)}

    def present(name: str) -> bool:
        forms = (".py", ".pyc", "/__init__.py", "/__init__.pyc")
        return name in compiled or any(regular_file(files, f"{folder}/{name}{form}") for form in forms)

    if missing := [m.replace("|", " or ") for m in python_modules() if not any(map(present, m.split("|")))]:
        yield f"Python modules are missing: {', '.join(missing)}"


def _linking_breaches(files: Files, programs: list[str]) -> Iterator[str]:
    # A library counts wherever it lies: each C library has its own search path.
    libraries = {posixpath.basename(p): real for p in files if ".so" in p and (real := real_path(files, p))}
    faults: dict[str, list[str]] = {}
    queue = list(dict.fromkeys(programs))
    for path in queue:
        if not (need := needs(files[path].data)):
            continue
        if not need.x86_64:
            faults.setdefault("not built for x86-64", []).append(path)
        if need.kernel and need.kernel > OLDEST_KERNEL:
            fault = f"built for Linux {_dotted(need.kernel)} and later, not for {_dotted(OLDEST_KERNEL)}"
            faults.setdefault(fault, []).append(path)
        wanted = {name: libraries.get(posixpath.basename(name)) for name in need.libraries}
        if need.loader:
            wanted[need.loader] = real_path(files, need.loader)
        for name, real in wanted.items():
            if real not in files:
                faults.setdefault(f"the library {name} is missing, needed by", []).append(path)
            elif real not in queue:
                queue.append(real)
    for fault, paths in faults.items():
        yield f"{fault}: {', '.join(paths[:3])}" + (f" and {len(paths) - 3} more" if paths[3:] else "")


if __name__ == "__main__":
    # Given Buildroot's target folder, which has no device nodes yet.
    sys.exit("\n".join(f"kmatrix: {line}" for line in breaches(read_folder(Path(sys.argv[1])))) or 0)
