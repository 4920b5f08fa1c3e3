"""The configuration of a package. It stays on a machine, so it gets none of what only a sweep needs."""

import shutil
import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from kmatrix.host import programs
from kmatrix.host.errors import blame
from kmatrix.kernels.build import kbuild
from kmatrix.kernels.build.builds import Job, recipe_for, settled
from kmatrix.kernels.config.configure import Recipe
from kmatrix.kernels.config.dotconfig import quote, unquote
from kmatrix.kernels.config.requests import Request
from kmatrix.kernels.sources.trees import Tree
from kmatrix.plan.kernel_spec import FRAGMENTS, Toolchain
from kmatrix.plan.model import Build, Matrix, MatrixCell

_GENERATED_KEY = "certs/signing_key.pem"
# Options that name files, which a distribution keeps outside the tree.
_FILES = (
    "SYSTEM_TRUSTED_KEYS",
    "SYSTEM_REVOCATION_KEYS",
    "SYSTEM_BLACKLIST_HASH_LIST",
    "INITRAMFS_SOURCE",
)
# With any of these the kernel loads no unsigned module.
_ENFORCING = (
    "MODULE_SIG_FORCE",
    "LOCK_DOWN_KERNEL_FORCE_INTEGRITY",
    "LOCK_DOWN_KERNEL_FORCE_CONFIDENTIALITY",
)


def package_job(
    matrix: Matrix, cell: MatrixCell, tree: Tree, extra: Sequence[Request] = ()
) -> tuple[Job, str]:
    """The cell's base configuration with its variant and `extra`, and a text on how they differ."""
    assert cell.build
    # In a sweep one build serves several variants, and has the options that any of them needs.
    wanted = tuple(choice for choice in cell.build.wanted if choice[0] == cell.variant.name)
    build = replace(cell.build, variants=(cell.variant.name,), wanted=wanted)
    with blame(cell.name):
        recipe = recipe_for(matrix, build, tree).plus(extra)
        base = {} if isinstance(recipe.start, str) else recipe.start
        toolchain = _toolchain(build, base)
        if cell.kernel.config not in FRAGMENTS:
            recipe = replace(recipe, needed=tuple(_building_needs(base, tree, toolchain)))
        job, changes = settled(build, tree, toolchain, recipe)
    lines = _differences(recipe, base, job) if base else [*filter(None, [changes])]
    return replace(job, packaged=True), "\n".join(lines)


def _toolchain(build: Build, base: Mapping[str, str]) -> Toolchain:
    """With pahole and rustc where the base configuration uses them, and they are installed."""
    installed = [
        line
        for line, variable in kbuild.ON_REQUEST.items()
        if base.get(line.removeprefix("CONFIG_").removesuffix("=y")) == "y"
        if shutil.which(variable.lower(), path=programs.search_path())
    ]
    return kbuild.with_tools(build.kernel.toolchain, (*build.kernel.kconfig, *build.kconfig, *installed))


def _building_needs(base: Mapping[str, str], tree: Tree, toolchain: Toolchain) -> list[Request]:
    """Each has its reason in `where`."""

    def missing(name: str) -> bool:
        value = unquote(base.get(name, ""))
        return not value.startswith("pkcs11:") and not all((tree.path / p).exists() for p in value.split())

    needs = [(name, '""', "that file is not here") for name in _FILES if missing(name)]
    key = base.get("MODULE_SIG_KEY", quote(_GENERATED_KEY))
    if key != quote(_GENERATED_KEY) and (key == '""' or missing("MODULE_SIG_KEY")):
        needs.append(("MODULE_SIG_KEY", quote(_GENERATED_KEY), "there is no such key here, so one is made"))
    if base.get("MODULE_SIG_ALL") == "n" and any(base.get(name) == "y" for name in _ENFORCING):
        needs.append(("MODULE_SIG_ALL", "y", "this kernel loads only signed modules"))
    if base.get("DEBUG_INFO_BTF") == "y" and "PAHOLE" not in dict(toolchain.make):
        needs.append(
            ("DEBUG_INFO_BTF", "n", "pahole is missing. Install it to keep BTF, which BPF tools need")
        )
    if base.get("RUST") == "y" and "RUSTC" not in dict(toolchain.make):
        needs.append(("RUST", "n", "rustc is missing"))
    if base.get("WERROR", "n" if base else "y") == "y":
        needs.append(("WERROR", "n", "another compiler has other warnings"))
    return [Request(*need, optional=True) for need in needs]


def _differences(recipe: Recipe, base: Mapping[str, str], job: Job) -> list[str]:
    """Every option that a person can set, and that is not as in `base`."""
    final, symbols = job.options, job.tree.symbols
    reasons = {wanted.name: wanted.where for wanted in (*recipe.needed, *recipe.asked)}
    changed = [name for name in {**base, **final} if base.get(name, "n") != final.get(name, "n")]
    lines = [
        f"CONFIG_{name}: {base.get(name, 'not set')} -> {final.get(name, 'n')} ({reasons[name]})"
        for name in changed
        if name in reasons and (name in base or final[name] != '""')
    ]
    others = [name for name in changed if name not in reasons]
    settable = [name for name in others if name in symbols and symbols[name].prompt]
    return [
        *lines,
        *_listed(
            "Changed with those, or by this tree or compiler",
            [f"CONFIG_{name}={final.get(name, 'n')}" for name in settable if name in base],
        ),
        *_listed("Not in this tree", [name for name in others if name not in symbols and name not in final]),
        *_listed(
            "Not in the base configuration, so at the tree's default",
            [name for name in settable if name not in base and final[name] != '""'],
        ),
    ]


def _listed(title: str, words: Collection[str]) -> list[str]:
    return textwrap.wrap(f"{title}: {' '.join(words)}", 108, subsequent_indent="  ") if words else []
