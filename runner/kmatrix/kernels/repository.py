"""A folder of packages as a flat APT repository."""

import email
import gzip
import os
import time
from pathlib import Path

from kmatrix.host import process, programs
from kmatrix.host.errors import BadInput
from kmatrix.host.files import replace

KEY_FILE = "key.asc"
_SIGNATURES = ("InRelease", "Release.gpg")
_PINENTRY = ("GPG_TTY", "TERM", "DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS")


class Repository:
    """Whatever would keep it from being published is refused here, before anything is compiled."""

    def __init__(self, folder: Path, key: str | None) -> None:
        self.folder, self.key = folder.absolute(), key
        programs.find("apt-ftparchive")
        if folder.exists() and not folder.is_dir():
            raise BadInput(f"{folder} is not a folder")
        if key is None and (folder / "InRelease").exists():
            hint = f"Give its key with --sign, or delete {' and '.join(_SIGNATURES)} there."
            raise BadInput(f"{folder} is signed, and apt refuses a repository that no longer is", hint)
        if key is not None:
            listing = process.run(["gpg", "--list-secret-keys", "--", key], check=False)
            if not key.strip() or listing.returncode:
                hint = "Give a fingerprint or address from `gpg --list-secret-keys`; import a key file first."
                raise BadInput(f"gpg has no secret key {key!r}", hint)
        self.folder.mkdir(parents=True, exist_ok=True)

    def newest(self, package: str) -> dict[str, str]:
        """The control fields of the metapackage's highest version, if there is one."""
        debs = sorted(self.folder.glob(f"{package}_*_amd64.deb"))
        return (
            dict(email.message_from_string(process.output(["dpkg-deb", "--field", debs[-1]]))) if debs else {}
        )

    def next_serial(self, package: str) -> str:
        """The time, so that it rises even in a new folder, but always above the last one here."""
        last = int(self.newest(package).get("Version", 0))
        return str(max(int(time.strftime("%Y%m%d%H%M%S", time.gmtime())), last + 1))

    def add(self, name: str, content: bytes) -> None:
        """Whole or not at all, as the folder may be served meanwhile."""
        replace(self.folder / name, [content])

    def index(self) -> None:
        packages = process.run(["apt-ftparchive", "packages", "."], cwd=self.folder).stdout
        self.add("Packages", packages)
        self.add("Packages.gz", gzip.compress(packages, mtime=0))
        settings = ("Origin=kmatrix", "Label=kmatrix", "Default-Patterns=false", "Patterns::=Packages*")
        options = [f"-oAPT::FTPArchive::Release::{setting}" for setting in settings]
        release = process.run(["apt-ftparchive", *options, "release", "."], cwd=self.folder).stdout
        files = {"Release": release}
        if self.key:
            gpg = ["gpg", "--armor", "--digest-algo=SHA512", f"--local-user={self.key}"]
            env = {name: os.environ[name] for name in _PINENTRY if name in os.environ}
            hint = "The packages are there. Unlock the key in gpg-agent and run this again."
            for name, action in zip(_SIGNATURES, ("--clearsign", "--detach-sign"), strict=True):
                files[name] = process.run([*gpg, action], feed=release, env=env, hint=hint).stdout
            files[KEY_FILE] = process.run(["gpg", "--armor", "--export", "--", self.key]).stdout
        for name, content in files.items():
            self.add(name, content)
