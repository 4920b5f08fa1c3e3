"""Kernels times variants: the cells, and the fewest builds that serve them."""

from collections.abc import Sequence

from kmatrix.formats.mitigations import ALL, AUTO, Choice
from kmatrix.host.errors import BadInput
from kmatrix.plan import switches
from kmatrix.plan.kernel_spec import KernelSpec
from kmatrix.plan.model import Build, MatrixCell, Variant
from kmatrix.plan.table import Table
from kmatrix.plan.variants import check_kconfig


def cells_of(kernel: KernelSpec, variants: Sequence[Variant], table: Table) -> list[MatrixCell]:
    if kernel.ready_made:
        for variant in variants:
            _check_ready_made(kernel, variant)
        return [MatrixCell(kernel, variant, None) for variant in variants]
    sharing: dict[object, list[Variant]] = {}
    for variant in variants:
        _check_source(variant, table)
        # The variant's own lines come after the kernel's, and win.
        lines = (*kernel.kconfig, *variant.kconfig)
        check_kconfig(f"variants.{variant.name}", f"kernels.{kernel.name}.kconfig", lines, variant, table)
        sharing.setdefault(_compiled_part(variant, table), []).append(variant)
    builds: dict[str, Build] = {}
    for group in sharing.values():
        build = Build(
            kernel,
            tuple(variant.name for variant in group),
            removed=switches.removed_by(group[0], table),
            kconfig=group[0].kconfig,
            wanted=tuple(
                (v.name, n, w) for v in group for n, w in v.choices.items() if _needs_code(n, w, table)
            ),
        )
        builds |= dict.fromkeys(build.variants, build)
    return [MatrixCell(kernel, variant, builds[variant.name]) for variant in variants]


def _needs_code(name: str, choice: Choice, table: Table) -> bool:
    return choice not in (False, AUTO) and (name == ALL or not table[name].feature)


def _compiled_part(variant: Variant, table: Table) -> object:
    """Equal for variants that differ only at boot."""
    removed = switches.removed_symbols(switches.removed_by(variant, table), table)
    added = [
        name
        for name, row in table.items()
        if row.on is None and row.needs and variant.choices.get(name) is True
    ]
    return frozenset(removed), frozenset(added), frozenset(switches.options_of(variant.kconfig).items())


def _check_source(variant: Variant, table: Table) -> None:
    for name, choice in variant.choices.items():
        if choice is False and name != ALL and table[name].off is None and not variant.compile_out:
            hint = "Add compile_out = true to remove it from the kernel."
            raise BadInput(f"variants.{variant.name}.{name}: no boot parameter switches it off", hint)


def _check_ready_made(kernel: KernelSpec, variant: Variant) -> None:
    for key in ("compile_out", "kconfig"):
        if getattr(variant, key):
            raise BadInput(
                f"variants.{variant.name}.{key}: {kernel.name} is a ready-made kernel, which is not compiled",
                f"Remove {key}, or limit the variant to kernels from source with kernels = [...].",
            )
