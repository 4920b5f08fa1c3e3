"""One compile: configured, looked up in the cache by all of its inputs, and made if it is not there."""

import contextlib
import functools
import shutil
import tempfile
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from kmatrix.formats.text.words import counted
from kmatrix.host import cache
from kmatrix.host.console import say
from kmatrix.host.errors import blame
from kmatrix.kernels.build import cache_diff, kbuild, named_files, objects, progress, wrappers
from kmatrix.kernels.build.kbuild import Kbuild
from kmatrix.kernels.config.configure import Recipe, configure, recipe
from kmatrix.kernels.config.dotconfig import quote, read_config, unquote
from kmatrix.kernels.config.requests import Request, request
from kmatrix.kernels.kernel import Kernel
from kmatrix.kernels.prebuilt.bzimage import read_header
from kmatrix.kernels.sources.tree import Tree
from kmatrix.kernels.sources.trees import source_trees
from kmatrix.kernels.stored import index_modules, stored_kernel
from kmatrix.mitigations.options import symbols as mitigation_symbols
from kmatrix.plan.cells import kconfig_for
from kmatrix.plan.kernel_spec import FRAGMENTS, Toolchain
from kmatrix.plan.model import Build, Matrix

INSECURE = "-insecure"
_say_once = functools.cache(say)


@dataclass(frozen=True)
class Job:
    """A build whose .config is settled.

    It shares objects with others of its tree's family, unless it is `packaged` or kept `apart`.
    """

    build: Build
    tree: Tree
    toolchain: Toolchain
    config: Path
    packaged: bool = False
    apart: str = ""

    @property
    def name(self) -> str:
        return _name(self.build)

    @functools.cached_property
    def options(self) -> dict[str, str]:
        return read_config(self.config)

    @functools.cached_property
    def _outside(self) -> dict[str, object]:
        files = named_files.digests(self.options, self.toolchain)
        return {"file": files} if files else {}

    @property
    def manifest(self) -> dict[str, object]:
        """All that the result depends on."""
        return {
            "source": self.tree.identity,
            "toolchain": kbuild.identity(self.toolchain),
            "config": {f"CONFIG_{name}": value for name, value in self.options.items() if value != "n"},
            **self._outside,
        }

    @contextlib.contextmanager
    def made(self, targets: Sequence[str], env: Mapping[str, str]) -> Iterator[Kbuild]:
        """Make the targets among objects that are kept, so that the next compile starts from them."""
        spec, toolchain = self.build.kernel, self.toolchain
        lineage = {
            **self.tree.family,
            "toolchain": kbuild.identity(toolchain),
            "config": str(spec.config),
            "removed": self.build.removed,
            "variant": self.build.variants[0] if self.build.kconfig else "",
            # make does not know of a profile, and goes by the time of any other file.
            **self._outside,
            **({"kernel": self.apart} if self.apart else {}),
            **({"for": "packages"} if self.packaged and spec.config not in FRAGMENTS else {}),
        }
        with (
            blame(self.name),
            self.tree.laid_out() as tree,
            objects.kept(lineage, self.config, self.tree.contents.states()) as folder,
        ):
            make = Kbuild(tree, folder, toolchain, folder.with_name("build.log"))
            make.log.write_text("")
            say(f"Compiling {self.name} with {counted(kbuild.jobs(toolchain), 'job')} (log: {make.log})")
            with progress.compiling(self.name) as watch:
                make.make(*targets, env=env, watch=watch)
            if wrapper := toolchain.wrapper or kbuild.masquerading(toolchain):
                wrappers.warn_of_servers(make.log)
                wrappers.check_compiler(wrapper, folder, kbuild.signature(toolchain))
            yield make


def apart(matrix: Matrix, build: Build) -> str:
    """Kernels that differ in `kconfig` would undo each other's objects at each edit. All but the first get
    their own, under a name and not under the options, so that a change to those costs only what it touches.
    """
    spec = build.kernel
    kernels = [other.kernel for other in matrix.builds]
    alike = [other for other in kernels if (other.config, other.toolchain) == (spec.config, spec.toolchain)]
    first = next(other for other in alike if other.kconfig == spec.kconfig)
    return "" if first == alike[0] else first.name


def _name(build: Build) -> str:
    more = len(build.variants) - 1
    return f"{build.kernel.name}/{build.variants[0]}" + (f" (and {more} more)" if more else "")


@contextlib.contextmanager
def configured(matrix: Matrix) -> Iterator[dict[Build, Job]]:
    """Every build of the matrix as a sweep needs it, checked."""
    with source_trees(build.kernel for build in matrix.builds) as trees:
        yield {build: _for_sweep(matrix, build, trees[build.kernel]) for build in matrix.builds}


def _for_sweep(matrix: Matrix, build: Build, tree: Tree) -> Job:
    spec = build.kernel
    toolchain = kbuild.with_tools(spec.toolchain, (*spec.kconfig, *build.kconfig))
    with blame(_name(build)):
        job, changes = settled(build, tree, toolchain, recipe_for(matrix, build, tree))
    if changes:
        _say_once(textwrap.fill(f"{spec.name}: changed in {spec.config} for the sweep: {changes}", 110))
    return replace(job, apart=apart(matrix, build))


def recipe_for(matrix: Matrix, build: Build, tree: Tree) -> Recipe:
    spec, symbols = build.kernel, tree.symbols
    asked = [request(line, f"kernels.{spec.name}.kconfig") for line in spec.kconfig]
    asked += [request(*line) for line in kconfig_for(build, matrix.table, symbols)]
    wanted = recipe(spec.config, asked, symbols, mitigation_symbols(matrix.table))
    if not build.removed:
        return wanted
    local = unquote(wanted.value("LOCALVERSION")).removesuffix(INSECURE) + INSECURE
    return wanted.plus([Request("LOCALVERSION", quote(local), "compile_out")])


def settled(build: Build, tree: Tree, toolchain: Toolchain, wanted: Recipe) -> tuple[Job, str]:
    """The job with its checked .config, and what the recipe's needs changed in the user's own."""

    def make(entry: Path) -> None:
        symbols = tree.symbols
        with tree.configurer(toolchain) as configurer:
            say(f"Configuring {_name(build)}")
            (entry / "changes").write_text(", ".join(configure(configurer, wanted, symbols)))
            shutil.copyfile(configurer.objects / ".config", entry / "config")

    inputs = {"source": tree.kconfig_digest, "toolchain": kbuild.identity(toolchain), **asdict(wanted)}
    inputs["recipe"] = cache.recipe(configure.__code__.co_filename, request.__code__.co_filename)
    entry = cache.cached("configs", inputs, make, name=_name(build))
    return Job(build, tree, toolchain, entry / "config"), (entry / "changes").read_text()


def compile_kernel(job: Job) -> Kernel:
    def make(entry: Path) -> None:
        if reasons := cache_diff.differences(job.name, job.manifest):
            say(f"{job.name} is not in the cache. {cache_diff.summary(reasons, limit=4)}")
        targets = ["bzImage", "modules"] if "m" in job.options.values() else ["bzImage"]
        # The build number is in `uname -v`, by which a boot proves that it runs this very build.
        with job.made(targets, {"KBUILD_BUILD_VERSION": f"1-{cache.key(job.manifest)}"}) as made:
            shutil.copyfile(made.objects / "arch/x86/boot/bzImage", entry / "bzImage")
            shutil.copyfile(job.config, entry / "config")
            if "modules" in targets:
                # Beside the objects, where the path suits Kbuild.
                with tempfile.TemporaryDirectory(dir=made.objects.parent) as stage:
                    made.make(
                        "modules_install", f"INSTALL_MOD_PATH={stage}", "INSTALL_MOD_STRIP=1", "DEPMOD=true"
                    )
                    shutil.move(Path(stage, "lib"), entry)
                index_modules(entry, read_header(entry / "bzImage").release)

    entry = cache.cached("kernels", job.manifest, make, name=job.name)
    kernel = stored_kernel(entry, {"source": job.build.kernel.text, **job.tree.origin})
    # Before 5.8 a configuration does not name its compiler.
    return replace(kernel, compiler=kernel.compiler or kbuild.identity(job.toolchain)["compiler"])
