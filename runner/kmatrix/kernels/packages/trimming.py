"""Leaving out the modules that a machine does not use, by Kbuild's localmodconfig."""

import re
import shutil
from collections.abc import Collection
from pathlib import Path

from kmatrix.host import cache
from kmatrix.host.errors import BadInput
from kmatrix.kernels.build.builds import Job
from kmatrix.kernels.config.dotconfig import read_config, read_text

_LINE = re.compile(r"([\w-]+)( \d+ -?\d+( .*)?)?", re.ASCII)
_HEADING = "Module Size Used by"


def read_module_names(path: Path) -> frozenset[str]:
    """From the output of one or more runs of lsmod, /proc/modules, or a list with a name on each line."""
    hint = "Write it with: lsmod > FILE"
    try:
        text = read_text(path).replace("\0", "").lstrip("\ufffd")  # which is all that UTF-16 adds to ASCII
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}", hint) from None
    names = set()
    for number, line in enumerate((" ".join(raw.partition("#")[0].split()) for raw in text.splitlines()), 1):
        if found := _LINE.fullmatch(line):
            names.add(found[1].replace("-", "_"))
        elif line and not line.startswith(_HEADING):
            raise BadInput(f"{path}:{number}: {line[:40]!r} does not name a module", hint)
    if not names:
        raise BadInput(f"{path} names no module", hint)
    return frozenset(names)


def trimmed(job: Job, modules: Collection[str]) -> dict[str, str]:
    """The options that change when the job keeps only these modules and what they need."""

    def trim(entry: Path) -> None:
        with job.tree.configurer(job.toolchain) as make:
            shutil.copyfile(job.config, make.objects / ".config")
            (make.objects / "lsmod").write_text("".join(f"{name}\n" for name in modules))
            make.make("localmodconfig", f"LSMOD={make.objects / 'lsmod'}")
            shutil.copyfile(make.objects / ".config", entry / "config")

    entry = cache.cached("configs", {**job.manifest, "modules": sorted(modules)}, trim, name=job.name)
    kept = read_config(entry / "config")
    return {name: kept.get(name, "n") for name, value in job.options.items() if kept.get(name, "n") != value}
