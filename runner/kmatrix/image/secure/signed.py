"""An image's kernels and modules, each with a signature that will be accepted, or else a refusal."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from kmatrix.formats.plan import BootFiles
from kmatrix.host import programs
from kmatrix.host.console import warn
from kmatrix.host.errors import BadInput
from kmatrix.image.resolve import ResolvedPlan
from kmatrix.image.secure import keyrings, shim
from kmatrix.image.secure.keyrings import Options
from kmatrix.image.secure.leaks import check_key_stays_out
from kmatrix.initramfs import modules
from kmatrix.kernels import signing
from kmatrix.kernels.kernel import Kernel
from kmatrix.kernels.prebuilt.ready_made import ready_made
from kmatrix.kernels.signing import KeyPair
from kmatrix.linux.modules.drivers import TABLE
from kmatrix.plan.model import Matrix

_SIGN = f"Add --sign kmatrix.key kmatrix.crt, after making that pair with: {signing.MAKE_A_KEY}"
_REBUILD = "Add that to its kconfig, or for a binary give another build."


class SignedKernels:
    """Leaves alone what Debian has signed, and signs the rest with `pair`, as copies in `folder`.

    Making one refuses all that can be told before a kernel is configured.
    """

    def __init__(self, matrix: Matrix, pair: KeyPair | None, folder: Path) -> None:
        self._matrix, self._pair, self._folder = matrix, pair, folder
        self._done: dict[tuple[Path, Path | None], Kernel] = {}
        self._own: set[Path] = set()
        self._key_used = False
        programs.find("sbverify")
        if pair:
            check_key_stays_out(matrix, pair)
        for build in matrix.builds:
            self._key(f"{build.kernel.name} is compiled here and has no signature")
        self._authorities = shim.authorities()
        for spec in dict.fromkeys([matrix.launcher, *(cell.kernel for cell in matrix.cells)]):
            if matrix.builds and spec.ready_made:
                kernel = self._signed(spec.name, ready_made(spec))
                if spec == matrix.launcher:
                    _check_launcher(kernel.options)

    def check_configurations(self, configs: Mapping[str, Options]) -> None:
        """Of the kernels that are about to be compiled, each named KERNEL/VARIANT."""
        for name, options in configs.items():
            if options.get("EFI_STUB") != "y":
                raise _unsignable(name)
            modular = any(options.get(driver.option) == "m" for driver in TABLE if driver.in_initramfs)
            if modular and options.get("MODULE_SIG_ALL") != "y":
                _check_modules(name, options)
        if of_launcher := [c for n, c in configs.items() if n.startswith(f"{self._matrix.launcher.name}/")]:
            _check_launcher(of_launcher[0])

    def apply(self, resolved: ResolvedPlan) -> ResolvedPlan:
        launcher = self._signed(self._matrix.launcher.name, resolved.launcher)
        named = {c.name: c.kernel for c in resolved.plan.cells}
        kernels = {cell: self._signed(named[cell], kernel) for cell, kernel in resolved.kernels.items()}
        _check_launcher(launcher.options)
        for name, kernel in {named[cell]: kernel for cell, kernel in kernels.items()}.items():
            if lacks := keyrings.lacks_to_jump(kernel.options or {}):
                warn(
                    f"under Secure Boot {name} cannot start the next kernel without {', '.join(lacks)}, "
                    "so the machine will reset after each of its boots"
                )
        plan = resolved.plan
        plan = replace(
            plan,
            cells=tuple(
                replace(cell, boot=self._noted(cell.boot, kernels[cell.name])) for cell in plan.cells
            ),
            launcher=plan.launcher and self._noted(plan.launcher, launcher),
            secure_boot=True,
            certificate=self._pair.pem if self._pair and self._key_used else "",
        )
        return replace(resolved, plan=plan, launcher=launcher, kernels=kernels)

    def _noted(self, boot: BootFiles, kernel: Kernel) -> BootFiles:
        """It is the key's own certificate that gets enrolled, whoever issued that."""
        return replace(boot, signer=self._pair.name) if self._pair and kernel.image in self._own else boot

    def _key(self, reason: str) -> KeyPair:
        if not self._pair:
            raise BadInput(f"{reason}, so it cannot be loaded under Secure Boot", _SIGN)
        self._key_used = True
        return self._pair

    def _signed(self, name: str, kernel: Kernel) -> Kernel:
        if (key := (kernel.image, kernel.modules)) not in self._done:
            folder = self._folder / f"signed-{len(self._done)}"
            folder.mkdir()
            image = self._image(name, kernel.image, folder / "bzImage")
            self._done[key] = replace(kernel, image=image, modules=self._modules(name, kernel, folder))
        return self._done[key]

    def _image(self, name: str, image: Path, copy: Path) -> Path:
        content = image.read_bytes()
        if not signing.can_be_signed(content):
            raise _unsignable(name)
        if any(signing.is_signed_by(image, authority) for authority in self._authorities):
            return image
        signer = signing.signer(content)
        fault = {"": "is not signed", signing.DEBIAN: "is not as Debian signed it"}.get(
            signer, f"is signed by {signer}, which Debian's shim does not know"
        )
        signing.sign_kernel(image, copy, self._key(f"{name} {fault}"))
        self._own.add(copy)
        return copy

    def _modules(self, name: str, kernel: Kernel, folder: Path) -> Path | None:
        """Its own folder if nothing in it has to be signed, and else one with just those of a sweep."""
        if not kernel.modules:
            return None
        options, files = kernel.options or {}, modules.needed(kernel, self._matrix.settings.modules)
        contents = {file: modules.uncompressed(kernel.modules / file) for file in files}
        unsigned = [file for file in files if not signing.module_is_signed(contents[file])]
        if unsigned:
            _check_modules(name, options)
            self._key(f"the module {Path(unsigned[0]).name} of {name} is not signed")
        # What came with the kernel has a key that is built into it. DKMS signs with one of the host's.
        added = [file for file in files if not file.startswith("kernel/")]
        chosen = unsigned if keyrings.lacks_for_modules(options) else {*unsigned, *added}
        if not self._pair or not chosen:
            return kernel.modules
        self._key_used = True
        contents |= {file: signing.sign_module(contents[file], self._pair) for file in chosen}
        return modules.write_folder(kernel, contents, folder / "modules")


def _unsignable(name: str) -> BadInput:
    return BadInput(f"{name} cannot be signed for Secure Boot: it lacks CONFIG_EFI_STUB=y", _REBUILD)


def _check_launcher(options: Options | None) -> None:
    if lacks := keyrings.lacks_to_jump(options or {}):
        raise BadInput(
            f"under Secure Boot the launcher could start no cell: it demands signatures, but cannot "
            f"check them against shim's keys without {', '.join(lacks)}",
            "Name another kernel as launcher, or leave out launcher to get Debian's.",
        )


def _check_modules(name: str, options: Options) -> None:
    if lacks := keyrings.lacks_for_modules(options):
        raise BadInput(
            f"under Secure Boot {name} would load none of its modules, since it demands signatures and "
            f"would not accept an enrolled key: it lacks {', '.join(lacks)}",
            _REBUILD,
        )
