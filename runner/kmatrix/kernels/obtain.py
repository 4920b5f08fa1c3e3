"""Every kernel of a matrix."""

from collections.abc import Callable, Mapping

from kmatrix.host.errors import blame
from kmatrix.kernels import code, needs
from kmatrix.kernels.build.builds import compile_kernel, configured
from kmatrix.kernels.kernel import Kernel
from kmatrix.kernels.prebuilt.ready_made import ready_made
from kmatrix.plan.cells import check_code, check_config
from kmatrix.plan.model import Matrix


def obtain(
    matrix: Matrix, check: Callable[[dict[str, Mapping[str, str]]], object] = lambda configs: None
) -> dict[str, Kernel]:
    """The kernel of each cell, by the cell's name. All that can be refused is, before the first compile.

    `check` is shown the options of each kernel that is about to be compiled, by its name, and may refuse too.
    """
    specs = dict.fromkeys(cell.kernel for cell in matrix.cells if cell.kernel.ready_made)
    binaries = {spec: ready_made(spec) for spec in specs}
    known = {spec: kernel.options for spec, kernel in binaries.items() if kernel.options is not None}
    if matrix.settings.modules and matrix.launcher.ready_made and matrix.launcher not in binaries:
        binaries[matrix.launcher] = ready_made(matrix.launcher)
    with configured(matrix) as jobs:
        check({job.name: job.options for job in jobs.values()})
        needs.check_modules(matrix.settings.modules, binaries.values(), jobs.values())
        for cell in matrix.cells:
            config = jobs[cell.build].options if cell.build else known.get(cell.kernel)
            with blame(cell.name):
                check_config(cell.variant, matrix.table, config)
        texts = {spec: code.in_image(kernel.image) for spec, kernel in binaries.items()}
        texts |= {build.kernel: code.in_tree(job.tree.contents) for build, job in jobs.items()}
        check_code(matrix, texts)
        compiled = {build: compile_kernel(job) for build, job in jobs.items()}
    return {cell.name: compiled[cell.build] if cell.build else binaries[cell.kernel] for cell in matrix.cells}
