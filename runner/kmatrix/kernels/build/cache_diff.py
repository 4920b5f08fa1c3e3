"""Why a kernel is not in the cache: how its inputs differ from those of the nearest one that is."""

from collections.abc import Mapping

from kmatrix.host import cache, inventory
from kmatrix.host.cache import Manifest


def differences(name: str, manifest: Manifest) -> list[str] | None:
    """None if no kernel is cached; empty if this one is. Among the others, an earlier `name` is nearest."""
    wanted = _flat(manifest)
    candidates = []
    for entry in inventory.entries("kernels"):
        if entry.manifest:
            had = _flat(entry.manifest)
            changed = [item for item in wanted | had if wanted.get(item) != had.get(item)]
            lines = [
                f"{item}: {had.get(item, 'not set')} -> {wanted.get(item, 'not set')}" for item in changed
            ]
            candidates.append((bool(lines), entry.name != name, len(lines), -entry.used, lines))
    return min(candidates)[-1] if candidates else None


def summary(lines: list[str], limit: int) -> str:
    more = [f"and {len(lines) - limit} more"] if len(lines) > limit else []
    return "\n  ".join(["It differs from the nearest kernel there in", *lines[:limit], *more])


def _flat(manifest: Manifest) -> dict[str, object]:
    return {
        name if part == "config" else f"{part} {name}": value
        for part, values in manifest.items()
        if isinstance(values, Mapping)
        for name, value in values.items()
    }


def explain(name: str, manifest: cache.Manifest) -> str:
    """Whether that kernel would be compiled, and why."""
    reasons = differences(name, manifest)
    if reasons is None:
        return f"{name} would be compiled. The cache holds no kernel yet."
    if reasons:
        return f"{name} would be compiled. {summary(reasons, limit=40)}"
    return f"{name} is cached as kernels/{cache.key(manifest)}"
