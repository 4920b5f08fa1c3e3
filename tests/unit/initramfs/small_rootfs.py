"""A root file system of a few kilobytes that meets the contract, for tests to take things out of."""

import os
import stat
import subprocess

from kmatrix.initramfs import contract
from kmatrix.initramfs.files import File

FOLDER = File(stat.S_IFDIR | 0o755)
LIBRARY = "/usr/lib/python3.12"


def text(data=b"text"):
    return File(stat.S_IFREG | 0o644, data)


def program(data=b"a program"):
    return File(stat.S_IFREG | 0o755, data)


def link(target):
    return File(stat.S_IFLNK | 0o777, target.encode())


def small_rootfs():
    folders = ("/bin", "/sbin", "/lib", "/usr/bin", LIBRARY, f"{LIBRARY}/lib-dynload", *contract.FOLDERS)
    files = dict.fromkeys(folders, FOLDER) | contract.DEVICE_NODES
    files["/bin/busybox"] = program(b"BusyBox v1.37.0\0no gzip/xz magic\0")
    for name in set(contract.PROGRAMS) - {"python3", "kexec", "modprobe"}:
        files[f"/bin/{name}"] = link("busybox")
    files["/sbin/modprobe"] = link("../bin/busybox")
    files["/sbin/kexec"] = program()
    files["/usr/bin/python3"] = link("python3.12")
    files["/usr/bin/python3.12"] = program()
    for choice in contract.python_modules():
        name = choice.partition("|")[0]
        compiled = name.startswith("_") or name in ("zlib", "mmap")
        files[extension(name) if compiled else f"{LIBRARY}/{name}.pyc"] = text()
    return files


def extension(name):
    return f"{LIBRARY}/lib-dynload/{name}.cpython-312-x86_64-linux-gnu.so"


def write_folder(files, top):
    """All but device nodes, which only root can make."""
    for name, file in sorted(files.items()):
        path = top / name[1:]
        if stat.S_ISDIR(file.mode):
            path.mkdir(parents=True)
        elif stat.S_ISLNK(file.mode):
            path.symlink_to(os.fsdecode(file.data))
        elif stat.S_ISREG(file.mode):
            path.write_bytes(file.data)
            path.chmod(stat.S_IMODE(file.mode))
    return top


def gnu_cpio(folder, *, kind="newc", find=()):
    names = subprocess.run(["find", ".", *find], cwd=folder, capture_output=True, check=True).stdout
    command = ["cpio", "-o", "-H", kind]
    return subprocess.run(command, cwd=folder, input=names, capture_output=True, check=True).stdout
