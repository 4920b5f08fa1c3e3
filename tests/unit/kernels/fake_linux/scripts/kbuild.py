"""What the miniature Makefile does besides compiling. It runs in the folder of objects."""

import gzip
import os
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path


def read(path):
    text = re.sub(r"# (CONFIG_\w+) is not set", r"\1=n", Path(path).read_text())
    return dict(re.findall(r"^CONFIG_(\w+)=(.*)", text, re.MULTILINE))


def settle(tree, given, use_defaults):
    """As Kconfig does, it drops without a word what is unknown or cannot be."""
    text = "".join((tree / name).read_text() for name in ("arch/x86/Kconfig", "Kconfig", "fragments/Kconfig"))
    values, guards = {}, []
    for block in re.split(r"\n(?=\S)", text):
        if block.startswith(("if ", "endif")):
            guards = block.split()[1:2]
        elif found := re.match(r'(?:menu)?config (\w+)\n\t(\w+)( ")?', block):
            name, kind, prompt = found.groups()
            if any(
                values.get(other, "n") == "n" for other in guards + re.findall(r"depends on (\w+)", block)
            ):
                continue
            default = '""' if kind == "string" else "y" if use_defaults and "default y" in block else "n"
            value = given.get(name, default) if prompt else default
            values.setdefault(name, "y" if value == "m" and kind == "bool" else value)
            if value != "n":
                values |= dict.fromkeys(re.findall(r"select (\w+)", block), value)
    lines = (f"# CONFIG_{k} is not set\n" if v == "n" else f"CONFIG_{k}={v}\n" for k, v in values.items())
    Path(".config").write_text("".join(lines))


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)


def bzimage(banner, config, code=b""):
    payload = gzip.compress(code + b"IKCFG_ST" + gzip.compress(config, mtime=0) + b"IKCFG_ED", mtime=0)
    setup = bytearray(0x400)
    setup[0x1F1] = 1
    struct.pack_into("<4sH6xH", setup, 0x202, b"HdrS", 0x20F, 0x100)
    struct.pack_into("<H16xII", setup, 0x236, 1, 0, len(payload))
    struct.pack_into("255s", setup, 0x300, banner.encode())
    return bytes(setup) + payload


def deb(path, name, version, files):
    with tempfile.TemporaryDirectory() as root:
        control = f"Package: {name}\nVersion: {version}\nArchitecture: amd64\nMaintainer: a <a@localhost>\n"
        write(f"{root}/DEBIAN/control", f"{control}Description: Linux\n Kbuild's words.\n".encode())
        for file, content in files.items():
            write(f"{root}/{file}", content)
            Path(root, file).chmod(0o755 if content.startswith(b"#!") else 0o644)
        subprocess.run(["dpkg-deb", "-Znone", "--nocheck", "--build", root, path], check=True)


def main(tree, target, *objects):
    env = os.environ
    if target.endswith("config"):
        given = {"allnoconfig": env.get("KCONFIG_ALLCONFIG"), "olddefconfig": ".config"}.get(target)
        settle(Path(tree), read(given) if given else {"SOUND": "y"}, target != "allnoconfig")
        return
    options = read(".config")
    release = "6.12.0" + options["LOCALVERSION"].strip('"')
    if target == "bzImage":
        who = f"{env['KBUILD_BUILD_USER']}@{env['KBUILD_BUILD_HOST']}"
        banner = f"{release} ({who}) #{env.get('KBUILD_BUILD_VERSION', 1)} {env['KBUILD_BUILD_TIMESTAMP']}"
        code = b"".join(Path(name).read_bytes() for name in objects)
        write("arch/x86/boot/bzImage", bzimage(banner, Path(".config").read_bytes(), code))
        subprocess.run(["ld", "-r", "-z", "muldefs", "-o", "vmlinux", *objects], check=True)
        write("include/config/kernel.release", f"{release}\n".encode())
    elif target == "modules_install":
        for name in (name for name, value in options.items() if value == "m"):
            module = f"{env['INSTALL_MOD_PATH']}/lib/modules/{release}/kernel/{name.lower()}.ko"
            write(module, Path("kernel/main.o").read_bytes())
    else:
        image = {f"boot/vmlinuz-{release}": Path("arch/x86/boot/bzImage").read_bytes()}
        image["DEBIAN/postinst"] = b"#!/bin/sh\nset -e\necho hooks ran\nexit 0\n"
        packages = {f"linux-image-{release}": image, "linux-libc-dev": {}}
        if options["MODULES"] == "y":
            packages[f"linux-headers-{release}"] = {f"usr/src/linux-headers-{release}/Makefile": b""}
        for name, files in packages.items():
            deb(f"../{name}_{env['KDEB_PKGVERSION']}_amd64.deb", name, env["KDEB_PKGVERSION"], files)


if __name__ == "__main__":
    main(*sys.argv[1:])
