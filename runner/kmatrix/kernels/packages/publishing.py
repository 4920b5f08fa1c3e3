"""A repository of a matrix's compiled cells: which packages it is to hold, and which of them are due."""

import re
from collections.abc import Collection
from pathlib import Path

from kmatrix.host import cache
from kmatrix.host.console import say, warn
from kmatrix.host.errors import BadInput, blame
from kmatrix.kernels.build.builds import INSECURE, Job
from kmatrix.kernels.config.dotconfig import quote, unquote
from kmatrix.kernels.config.requests import Request
from kmatrix.kernels.packages.debs import INPUTS, SIGNER, make_packages
from kmatrix.kernels.packages.flavours import Flavour, flavour, lacking
from kmatrix.kernels.packages.package_config import package_job
from kmatrix.kernels.packages.repository import Repository
from kmatrix.kernels.packages.without_compiling import advice
from kmatrix.kernels.signing import KeyPair
from kmatrix.kernels.sources.trees import source_trees
from kmatrix.plan.kernel_spec import CONFIGURATIONS
from kmatrix.plan.model import Matrix, MatrixCell

_LONGEST_NAME = 48  # a release has at most 64 characters, its version included


def publish(
    matrix: Matrix, folder: Path, key: str | None, pair: KeyPair | None = None, modules: Collection[str] = ()
) -> list[str]:
    """Bring the repository in `folder` up to date. Returns the image metapackage of each cell.

    `key` signs the repository, and `pair` the kernels. Where `modules` are named, no others are compiled.
    """
    for text in advice(matrix):
        say(f"{text}\n")
    _check(matrix, trim=bool(modules))
    repository = Repository(folder, key)
    with (
        cache.locked(cache.root() / "repositories" / cache.key({"path": str(folder.resolve())})),
        source_trees(build.kernel for build in matrix.builds) as trees,
    ):
        cells: dict[str, MatrixCell] = {}
        due = []
        for cell in (cell for cell in matrix.cells if cell.build):
            plain, _ = package_job(matrix, cell, trees[cell.kernel], signed=bool(pair), modules=modules)
            with blame(cell.name):
                kind = flavour(cell, matrix.table, plain.options)
            if (other := cells.setdefault(kind.metapackage("image"), cell)) is not cell:
                raise BadInput(
                    f"{other.name} and {cell.name} would both be packaged as {kind.name}", "Rename one."
                )
            extra = _flavour_options(plain, kind)
            job, differences = package_job(
                matrix, cell, plain.tree, extra, signed=bool(pair), modules=modules
            )
            inputs, newest = _inputs(job, kind, pair), repository.newest(kind.metapackage("image"))
            if SIGNER in newest and not pair:
                raise BadInput(
                    f"{cell.name} is signed in {folder}, and Secure Boot would refuse an unsigned upgrade",
                    "Give its key with --sign-kernel, or use another folder.",
                )
            if newest.get(INPUTS) == inputs:
                say(f"{cell.name} is up to date in {folder}")
                continue
            if differences:
                say(differences)
            due.append((job, kind, inputs))
        _warn_if_small([job for job, _, _ in due], trim=bool(modules))
        for job, kind, inputs in due:
            make_packages(job, kind, inputs, repository, pair)
            repository.index()
        repository.index()
    return list(cells)


def _check(matrix: Matrix, *, trim: bool) -> None:
    if not matrix.builds:
        raise BadInput(
            f"{matrix.path} compiles no kernel", "Packages are made of kernels that have a source."
        )
    for kernel in (build.kernel for build in matrix.builds):
        if trim and kernel.config in CONFIGURATIONS:
            raise BadInput(
                f"--keep-modules trims a distribution's configuration, and {kernel.name} has {kernel.config}",
                'Give it config = "host", or a path.',
            )


def _inputs(job: Job, kind: Flavour, pair: KeyPair | None) -> str:
    notice = {"notice": True} if kind.off else {}
    return cache.key(
        {**job.manifest, "off": kind.off, **notice, **({"signer": pair.fingerprint} if pair else {})}
    )


def _warn_if_small(jobs: Collection[Job], *, trim: bool) -> None:
    for name, needs in {job.build.kernel.name: ", ".join(lacking(job.options)) for job in jobs}.items():
        if needs and trim:
            warn(f"{name} will have no support for {needs}. To keep any, add its modules to --keep-modules.")
        elif needs:
            warn(
                f"the configuration of {name} is too small for an ordinary system: it has no support for"
                f' {needs}. Start from your distribution\'s with config = "host".'
            )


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
