"""What a matrix asks of its kernels besides mitigations, checked before any of them is compiled."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from kmatrix.host.errors import BadInput, suggest
from kmatrix.kernels.build.builds import Job
from kmatrix.kernels.kernel import Kernel
from kmatrix.plan.workloads import WorkloadSpec

# More of a workload's files than this would weigh on every hop, so they go into a pack.
MOST_IN_INITRAMFS = 1_500_000
_COMPRESSIONS = tuple(f"SQUASHFS_{name}" for name in ("ZLIB", "LZ4", "XZ", "LZO", "ZSTD"))
_OBJECTS = re.compile(r"^[ \t]*obj-(\S.*?)[ \t]*[+:]?=(.*)", re.MULTILINE)


def needs_pack(spec: WorkloadSpec) -> bool:
    if spec.table.debian or spec.table.python or spec.workload.scratch:
        return True
    inner = (
        Path(parent, name) for path in spec.files for parent, _, names in os.walk(path) for name in names
    )
    files = (path for path in (*spec.files, *inner) if path.is_file() and "__pycache__" not in path.parts)
    return sum(path.lstat().st_size for path in files) > MOST_IN_INITRAMFS


def check_packs(kernels: Mapping[str, Mapping[str, str]], packed: Sequence[WorkloadSpec]) -> None:
    """Whether each kernel, given by its name and its options, can mount what these workloads need."""
    for name, options in kernels.items():
        _check_mounts(name, options, packed)
    lacking = {c: [name for name in kernels if kernels[name].get(c) != "y"] for c in _COMPRESSIONS}
    if packed and all(lacking.values()):
        nearest = min(lacking, key=lambda option: len(lacking[option]))
        raise BadInput(
            f"no compression of a pack suits every kernel: CONFIG_{nearest} is missing from "
            + ", ".join(lacking[nearest]),
            "Add one that the ready-made kernels have to the kconfig of the others, or leave a kernel out.",
        )


def _check_mounts(name: str, options: Mapping[str, str], packed: Sequence[WorkloadSpec]) -> None:
    for spec in packed:
        needs: list[tuple[str, ...]] = [("BLK_DEV_LOOP",), ("SQUASHFS",)]
        needs += [("EXT4_FS",)] * bool(spec.workload.scratch)
        if options.get("SQUASHFS", "n") != "n":
            needs.append(_COMPRESSIONS)
        if missing := [need for need in needs if all(options.get(option, "n") == "n" for option in need)]:
            listed = ", ".join(" or ".join(f"CONFIG_{option}" for option in need) for need in missing)
            raise BadInput(
                f"the workload {spec.name} cannot run on {name}, which lacks {listed}",
                "Add that to the kernel's kconfig, or leave out that kernel or this workload.",
            )


def check_modules(names: Sequence[str], binaries: Iterable[Kernel], jobs: Iterable[Job]) -> None:
    """Each of `machine.modules` has to be a module of some kernel, or be built into one."""
    if not names:
        return
    known = {name for kernel in binaries for name in _shipped(kernel)}
    if known.issuperset(map(_module, names)):
        return
    offered: dict[Path, list[tuple[str, list[str]]]] = {}
    switched_off = {}
    for job in jobs:
        if job.tree.path not in offered:
            offered[job.tree.path] = list(_offered(job.tree.path))
        # Where makefiles tell nothing, the custom of naming a module for its option has to serve.
        for name, options in offered[job.tree.path] or [(option.lower(), [option]) for option in job.options]:
            if not options or any(job.options.get(option, "n") != "n" for option in options):
                known.add(name)
            else:
                switched_off[name] = options[0]
    for name in names:
        if known and _module(name) not in known:
            option = switched_off.get(_module(name))
            hint = (
                f'Add "CONFIG_{option}=m" to a kernel\'s kconfig.' if option else suggest(name, sorted(known))
            )
            raise BadInput(f"machine.modules: no kernel has a module {name}", hint)


def _module(file: str) -> str:
    """The kernel takes - and _ in a module's name for the same."""
    return re.sub(r".*/|\..*", "", file).replace("-", "_")


def _shipped(kernel: Kernel) -> Iterator[str]:
    for index in ("modules.dep", "modules.builtin"):
        if kernel.modules and (kernel.modules / index).exists():
            yield from map(_module, (kernel.modules / index).read_text().split())


def _offered(tree: Path) -> Iterator[tuple[str, list[str]]]:
    """Each object that a makefile may build, with the options that decide whether it does."""
    for parent, _, files in os.walk(tree):
        for name in {"Makefile", "Kbuild"}.intersection(files):
            text = Path(parent, name).read_text(errors="replace").replace("\\\n", " ")
            for condition, objects in _OBJECTS.findall(text):
                # A variable stands for objects that are listed elsewhere in the file.
                for file in re.findall(r"[\w-]+\.o\b", text if "$" in objects else objects):
                    yield _module(file), re.findall(r"CONFIG_(\w+)", condition)
