"""The Debian system in a pack: installed by its own dpkg, with the packages' scripts, in a sandbox."""

import functools
import itertools
import json
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from pathlib import Path

from kmatrix.formats.workloads import FILES
from kmatrix.host import cache, debian, process
from kmatrix.host.console import say
from kmatrix.host.debian import Package
from kmatrix.host.errors import Failure
from kmatrix.packs import owners, sandbox, services, tree, unscripted
from kmatrix.packs.owners import Owners, Ownership
from kmatrix.packs.sandbox import GIVEN

# Debian's essential packages, which no other names as a dependency, and what manuals take for granted.
_BASE = (
    *("base-files", "base-passwd", "bash", "bsdutils", "coreutils", "dash", "debianutils", "diffutils"),
    *("dpkg", "findutils", "grep", "gzip", "hostname", "init-system-helpers", "libc-bin", "login"),
    *("ncurses-base", "ncurses-bin", "perl-base", "sed", "sysvinit-utils", "tar", "util-linux"),
    *("debconf", "mawk", "netbase", "passwd", "procps", "tzdata", "usr-is-merged"),
)
_DPKG = (
    "dpkg --force-unsafe-io --force-depends --log=/dev/null "
    "'--path-exclude=/usr/share/man/*.gz' '--path-exclude=/usr/share/locale/*.mo'"
)
# No service is started. Python's bytecode is made later, in a form that outlasts the files' times.
_PROLOGUE = f"""\
printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d; chmod 755 /usr/sbin/policy-rc.d
mkdir {GIVEN}/bin; ln -s /bin/true {GIVEN}/bin/py3compile
"""
_UNUSED = (
    *("usr/share/doc", "usr/share/info", "usr/share/locale", "usr/share/man", "usr/sbin/policy-rc.d"),
    # Each workload copies /var before it starts.
    *("var/cache/debconf/*", "var/lib/dpkg/*-old", "tmp/*"),
)


@dataclass(frozen=True)
class System:
    """`packages` are all that it will hold.

    `steps` lead there from `base`, each as apt's Inst or Conf and a name. Without `base` no script is run.
    """

    packages: tuple[Package, ...]
    base: Path | None = None
    steps: tuple[tuple[str, str], ...] = ()


def manifest(packages: Sequence[Package]) -> dict[str, object]:
    """What a system with these packages is made of."""
    modules = (owners, sandbox, services, tree, unscripted)
    return {
        "debian": {package.name: package.version for package in packages},
        "contents": cache.key({package.name: package.sha256 for package in packages}),
        "installed by": cache.recipe(__file__, *(str(module.__file__) for module in modules)),
    }


def plan(names: Sequence[str], *, scripts: bool) -> System:
    """A system with these packages, each `NAME` or `NAME=VERSION`."""
    archive = debian.archive()
    if not scripts:
        return System(tuple(archive.closure({n.partition("=")[0]: n for n in (*_BASE, *names)}.values())))
    wanted = [f"{p.name}={p.version}" for p in archive.packages(names)] if names else []
    base = _base()
    status = f"Dir::State::Status={base / 'root/var/lib/dpkg/status'}"
    simulate = ["apt-get", "install", "--simulate", "--no-remove", "--allow-downgrades", "-o", status]
    # The order is apt's, which knows what has to be set up before another package is unpacked.
    listing = process.output([*simulate, "-o", "Dir::Cache::pkgcache=", *wanted], env=archive.env)
    steps = re.findall(r"^(Inst|Conf) (\S+) (?:\[\S+\] )?\((\S+)", listing, re.MULTILINE)
    added = sorted({f"{name}={version}" for _, name, version in steps})
    packages = {p.name: p for p in (*_base_packages(), *(archive.packages(added) if added else ()))}
    return System(tuple(packages.values()), base, tuple((step, name) for step, name, _ in steps))


def install(system: System, root: Path) -> Owners:
    """Fill the empty folder `root`."""
    if system.base:
        process.run(
            ["cp", "--archive", "--reflink=auto", "--no-target-directory", system.base / "root", root]
        )
        owned = load_owners(system.base)
        if system.steps:
            script = owners.restoring(owned)
            for step, group in itertools.groupby(system.steps, key=lambda pair: pair[0]):
                names = [name for _, name in group]
                debs = " ".join(f"{GIVEN}/{name}.deb" for name in names)
                script += f"{_DPKG} --unpack {debs}\n" if step == "Inst" else _configuring(names)
            unpacked = {name for _, name in system.steps}
            packages = [package for package in system.packages if package.name in unpacked]
            owned = _run_dpkg(root, f"{script}{_DPKG} --configure --pending", packages)
    else:
        owned = unscripted.install(debian.archive().download_all(system.packages), root)
    for pattern in _UNUSED:
        for path in root.glob(pattern):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()
    for path in (root / "var/lib/dpkg/info").glob("*.*"):
        if path.suffix != ".list":
            path.unlink()
    (root / FILES[1:]).mkdir(exist_ok=True)
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    if not os.path.lexists(root / "etc/mtab"):
        (root / "etc/mtab").symlink_to("../proc/self/mounts")
    owned |= services.make_folders(root)
    return {path: owner for path, owner in owned.items() if tree.find(root, path)}


def save_owners(entry: Path, owned: Owners) -> None:
    (entry / "owners.json").write_text(json.dumps(owned))


def load_owners(entry: Path) -> Owners:
    return {
        path: Ownership(*owner) for path, owner in json.loads((entry / "owners.json").read_text()).items()
    }


def _configuring(names: Sequence[str]) -> str:
    # Triggers wait for the end. dpkg would otherwise run ldconfig's, for one, after every group.
    return f"{_DPKG} --no-triggers --configure {' '.join(names)}\n"


@functools.cache
def _base_packages() -> list[Package]:
    """apt takes seconds to find them, so its answer is kept for as long as the index stays the same."""
    archive = debian.archive()

    def make(entry: Path) -> None:
        (entry / "packages.json").write_text(json.dumps([astuple(p) for p in archive.closure(_BASE)]))

    index = [cache.file_digest(path) for path in sorted(archive.state.glob("lists/*Release"))]
    entry = cache.cached("packs", {"names": _BASE, "index": index}, make, "list of the base system")
    rows = json.loads((entry / "packages.json").read_text())
    return [Package(name, version, sha, size, tuple(depends)) for name, version, sha, size, depends in rows]


def _base() -> Path:
    """What all packs start from, installed once."""
    packages = _base_packages()

    def make(entry: Path) -> None:
        say("Installing the Debian system that packs start from")
        root = entry / "root"
        # dpkg and the scripts need these packages' own programs before any of them is installed.
        tree.extract(debian.archive().download_all(packages), root)
        (root / "var/lib/dpkg/status").touch()
        save_owners(entry, _run_dpkg(root, f"{_DPKG} --install {GIVEN}/*.deb", packages))

    return cache.cached("packs", manifest(packages), make, "base system")


def _run_dpkg(root: Path, script: str, packages: Sequence[Package]) -> Owners:
    debs = zip(packages, debian.archive().download_all(packages), strict=True)
    given = {f"{package.name}.deb": deb for package, deb in debs}
    try:
        listing = sandbox.run(root, f"{_PROLOGUE}{{\n{script}\n}} >&2\n{owners.LIST}", given)
    except process.ProgramFailed as failure:
        # What the script itself said comes just before dpkg's first complaint.
        lines = failure.printed.splitlines()
        first = next((n for n, line in enumerate(lines) if line.startswith("dpkg: error")), len(lines))
        raise Failure(
            "\n".join(["a Debian package could not be set up:", *lines[max(0, first - 10) : first + 2]]),
            "Packages' scripts run with no network and no privilege. "
            "With debian_scripts = false in the workload, its packages are only unpacked.",
        ) from None
    return owners.settle(root, listing)
