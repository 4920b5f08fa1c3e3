"""Debian packages of a matrix's compiled cells, made by Kbuild's bindeb-pkg."""

import re
import shutil
import tempfile
import textwrap
from pathlib import Path

from kmatrix.host import cache, process
from kmatrix.host.console import say, warn
from kmatrix.host.errors import BadInput, Failure, blame
from kmatrix.kernels.build.builds import INSECURE, Job, source_trees
from kmatrix.kernels.config.dotconfig import quote, unquote
from kmatrix.kernels.config.requests import Request
from kmatrix.kernels.packages.flavours import Flavour, flavour, lacking
from kmatrix.kernels.packages.install_notice import add_notice
from kmatrix.kernels.packages.package_config import package_job
from kmatrix.kernels.packages.repository import Repository
from kmatrix.plan.model import Matrix, MatrixCell

_INPUTS = "Kmatrix-Inputs"
_LONGEST_NAME = 48  # a release has at most 64 characters, its version included


def publish(matrix: Matrix, folder: Path, key: str | None) -> list[str]:
    """Bring the repository in `folder` up to date. Returns the image metapackage of each cell."""
    if not matrix.builds:
        raise BadInput(
            f"{matrix.path} compiles no kernel", "Packages are made of kernels that have a source."
        )
    repository = Repository(folder, key)
    with (
        cache.locked(cache.root() / "repositories" / cache.key({"path": str(folder.resolve())})),
        source_trees(matrix) as trees,
    ):
        planned: dict[str, tuple[MatrixCell, Flavour, Job]] = {}
        for cell in matrix.cells:
            if cell.build:
                plain, _ = package_job(matrix, cell, trees[cell.kernel])
                with blame(cell.name):
                    kind = flavour(cell, matrix.table, plain.options)
                if kind.name in planned:
                    other = planned[kind.name][0].name
                    raise BadInput(
                        f"{other} and {cell.name} would both be packaged as {kind.name}", "Rename one."
                    )
                job, differences = package_job(matrix, cell, plain.tree, _flavour_options(plain, kind))
                if differences:
                    say(f"{cell.name} differs from the configuration {cell.kernel.config} in")
                    say(textwrap.indent(differences, "  "))
                planned[kind.name] = cell, kind, job
        for name, needs in {
            cell.kernel.name: lacking(job.options) for cell, _, job in planned.values()
        }.items():
            if needs:
                warn(
                    f"the configuration of {name} is too small for an ordinary system: it has no support for"
                    f' {", ".join(needs)}. Start from your distribution\'s with config = "host".'
                )
        for cell, kind, job in planned.values():
            inputs = cache.key({**job.manifest, "off": kind.off, **({"notice": True} if kind.off else {})})
            if repository.newest(_metapackage("image", kind)).get(_INPUTS) == inputs:
                say(f"{cell.name} is up to date in {folder}")
            else:
                _package(job, kind, inputs, repository)
            repository.index()
    return [_metapackage("image", kind) for _, kind, _ in planned.values()]


def _metapackage(part: str, kind: Flavour) -> str:
    return f"linux-{part}-kmatrix-{kind.name}"


def _flavour_options(job: Job, kind: Flavour) -> list[Request]:
    def text(name: str) -> str:
        return unquote(job.options.get(name, ""))

    local = f"{text('LOCALVERSION').removesuffix(INSECURE)}-{kind.name}"
    if not re.fullmatch(rf"[a-z0-9.+-]{{,{_LONGEST_NAME}}}", local):
        hint = (
            f"It comes from CONFIG_LOCALVERSION and the cell's name: at most {_LONGEST_NAME} of a-z 0-9 . + -"
        )
        raise BadInput(f"{job.name}: a package's name cannot end in {local}", hint)
    options = {"LOCALVERSION": quote(local)}
    if kind.parameters:
        options |= {
            "CMDLINE_BOOL": "y",
            "CMDLINE": quote(" ".join([text("CMDLINE"), *kind.parameters]).strip()),
        }
    return [Request(*option, "its package") for option in options.items()]


def _package(job: Job, kind: Flavour, inputs: str, repository: Repository) -> None:
    serial = repository.next_serial(_metapackage("image", kind))
    # The release is in the name, so the version need only rise. Kbuild wants it to have a revision.
    version = f"{serial}-1"
    env = {
        "KDEB_PKGVERSION": version,
        "KDEB_CHANGELOG_DIST": "unstable",
        "KDEB_COMPRESS": "none",
        "KBUILD_VERBOSE": "0",
        # The package of debugging symbols takes gigabytes, and is not published.
        "DEB_BUILD_PROFILES": "pkg.linux-upstream.nokerneldbg",
    }
    with (
        job.made(["bindeb-pkg"], env) as make,
        tempfile.TemporaryDirectory(dir=make.objects.parent) as scratch,
    ):
        # Kbuild writes beside its objects. Its linux-libc-dev is dropped: that would replace the system's.
        for made in make.objects.parent.glob("linux-*"):
            made.rename(Path(scratch, made.name))
        release = (make.objects / "include/config/kernel.release").read_text().strip()
        root = Path(scratch, "root")
        # Headers serve only to build modules. The image's metapackage is last, as it marks the cell as done.
        for part in ("headers", "image") if job.options.get("MODULES") == "y" else ("image",):
            name = f"linux-{part}-{release}"
            if not Path(scratch, f"{name}_{version}_amd64.deb").exists():
                raise Failure(f"Kbuild made no {name}", f"Its log is {make.log}")
            process.run(["dpkg-deb", "--raw-extract", Path(scratch, f"{name}_{version}_amd64.deb"), root])
            control = re.sub(r"(?m)^Description:.*\n(?: .*\n)*", "", (root / "DEBIAN/control").read_text())
            control = f"{control.strip()}\nDescription: {kind.description(f'Linux {release}, {part}')}\n"
            if part == "image" and kind.off:
                add_notice(root, release)
            _seal(root, control, f"{name}_{version}", repository)
            fields = {
                "Package": _metapackage(part, kind),
                "Version": serial,
                "Architecture": "amd64",
                "Maintainer": "kmatrix <kmatrix@localhost>",
                "Section": "kernel",
                "Priority": "optional",
                "Depends": f"{name} (= {version})",
                _INPUTS: inputs,
                "Description": kind.description(f"The newest Linux {part} of {kind.name}"),
            }
            control = "".join(f"{field}: {value}\n" for field, value in fields.items())
            _seal(root, control, f"{fields['Package']}_{serial}", repository)


def _seal(root: Path, control: str, stem: str, repository: Repository) -> None:
    """Make a package of `root`, which is used up."""
    (root / "DEBIAN").mkdir(parents=True, exist_ok=True)
    for folder in (root, root / "DEBIAN"):
        folder.chmod(0o755)
    (root / "DEBIAN/control").write_text(control)
    deb = root.with_suffix(".deb")
    process.run(["dpkg-deb", "--root-owner-group", "-Zxz", "-z1", "--build", root, deb])
    repository.add(f"{stem}_amd64.deb", deb.read_bytes())
    shutil.rmtree(root)
