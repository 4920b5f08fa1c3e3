"""The configuration of a package. It stays on a machine, so it gets none of what only a sweep needs."""

import shutil
import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from kmatrix.host import programs
from kmatrix.host.errors import BadInput, blame
from kmatrix.kernels.build import kbuild
from kmatrix.kernels.build.builds import Job, apart, recipe_for, settled
from kmatrix.kernels.config.configure import Recipe
from kmatrix.kernels.config.dotconfig import quote, unquote
from kmatrix.kernels.config.requests import Request
from kmatrix.kernels.packages.host_config import distributions_config
from kmatrix.kernels.packages.trimming import trimmed
from kmatrix.kernels.sources.tree import Tree
from kmatrix.plan.kernel_spec import FRAGMENTS, Toolchain
from kmatrix.plan.model import Build, Matrix, MatrixCell

GENERATED_KEY = "certs/signing_key.pem"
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
_SECURE_BOOT = tuple(
    Request(name, "y", reason, optional=True)
    for name, reason in {
        "EFI": "Secure Boot needs it",
        "EFI_STUB": "it holds the signature",
        "EFI_HANDOVER_PROTOCOL": "some signed GRUBs start a kernel in no other way",
        "MODULE_SIG_ALL": "under Secure Boot it may load only signed modules",
    }.items()
)


def package_job(
    matrix: Matrix,
    cell: MatrixCell,
    tree: Tree,
    extra: Sequence[Request] = (),
    *,
    signed: bool = False,
    modules: Collection[str] = (),
) -> tuple[Job, str]:
    """The cell's base configuration with its variant and `extra`, and a text on how they differ.

    A `signed` one has what Secure Boot needs. Where `modules` are named, the base's others are left out.
    """
    assert cell.build
    # In a sweep one build serves several variants, and has the options that any of them needs.
    wanted = tuple(choice for choice in cell.build.wanted if choice[0] == cell.variant.name)
    build = replace(cell.build, variants=(cell.variant.name,), wanted=wanted)
    with blame(cell.name):
        config = (cell.kernel.config == "host" and distributions_config()) or cell.kernel.config
        recipe = recipe_for(matrix, replace(build, kernel=replace(cell.kernel, config=config)), tree).plus(
            extra
        )
        base = {} if isinstance(recipe.start, str) else recipe.start
        toolchain = _toolchain(build, base)
        needed = recipe.needed if config in FRAGMENTS else _building_needs(base, tree, toolchain)
        recipe = replace(recipe, needed=(*needed, *(_SECURE_BOOT if signed else ())))
        lines = []
        if modules:
            # Before the matrix's own options, so that those can add a module or remove what one selected.
            whole, _ = settled(build, tree, toolchain, replace(recipe, asked=()))
            gone = trimmed(whole, modules)
            unused = {name: "n" for name in gone if (whole.options[name], gone[name]) == ("m", "n")}
            recipe, base = replace(recipe, start={**base, **unused}), {**base, **gone}
            lines.append(f"{len(unused)} of its {list(whole.options.values()).count('m')} modules, left out")
        job, changes = settled(build, tree, toolchain, recipe)
        if signed and job.options.get("EFI_STUB") != "y":
            raise BadInput(
                "a kernel without CONFIG_EFI_STUB cannot be signed", "Leave that and CONFIG_EFI on."
            )
    lines += _differences(recipe, base, job) if base else filter(None, [changes])
    heading = f"{cell.name} differs from the configuration {config} in\n" if lines else ""
    job = replace(job, packaged=True, apart=apart(matrix, cell.build))
    return job, heading + textwrap.indent("\n".join(lines), "  ")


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
        return not value.startswith("pkcs11:") and not all(map(tree.finds, value.split()))

    needs = [(name, '""', "that file is not here") for name in _FILES if missing(name)]
    key = base.get("MODULE_SIG_KEY", quote(GENERATED_KEY))
    if key != quote(GENERATED_KEY) and (key == '""' or missing("MODULE_SIG_KEY")):
        needs.append(("MODULE_SIG_KEY", quote(GENERATED_KEY), "there is no such key here, so one is made"))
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
    reason = "in this tree it bars every CPU without 5-level paging"
    five_level = Request("X86_5LEVEL", "n", reason, optional=True, only="!DYNAMIC_MEMORY_LAYOUT")
    return [*(Request(*need, optional=True) for need in needs), five_level]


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
