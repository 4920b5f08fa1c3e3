"""What to tell the user when make fails: the lines that matter, and the remedy where one is known."""

import re
from collections.abc import Sequence
from pathlib import Path

from kmatrix.host.errors import Failure

_TOOLCHAIN = "in the kernel's toolchain table"
# Only these count as missing from the host. Another name may be a commit's own script, or its typing error.
_NOT_INSTALLED = (
    r"(?<![\w/.-])(bc|bison|flex|gcc|lz4c?|xz|zstd|openssl|perl|rsync|cpio|python3?"
    r"|(clang|ld\.lld|llvm-[a-z]+)(-[\d.]+)?)\W?: ((command )?not found|No such file)"
)
_TOO_MANY_JOBS = (
    r"Killed signal|unable to execute command: Killed|Cannot fork|fork: .*Resource temporarily unavailable"
    r"|Too many open files"
)
REMEDIES = {
    r"Unsupported relocation type: R_X86_64_PLT32": (
        "Trees before 4.16 do not know a relocation of binutils 2.31 and later. Add Linux commit b21ebf2fb4cd"
        f" to patches, or name binutils 2.30 or older {_TOOLCHAIN}."
    ),
    r"multiple definition of .yylloc": (
        f'gcc 10 and later default to -fno-common. Set make = {{ HOSTCC = "gcc -fcommon" }} {_TOOLCHAIN}.'
    ),
    r"multiple definition of .__force_order": (
        "gcc 10 and later default to -fno-common. Linux commit df6d4f9db79c is the fix. Or set"
        f' make = {{ KCPPFLAGS = "-fcommon" }} or compiler = "gcc-9" {_TOOLCHAIN}.'
    ),
    r"Werror=use-after-free": (
        "This tree's objtool is older than gcc 12. Add Linux commit 52a9dab6d892 to patches, or set"
        f' make = {{ HOSTCC = "gcc -Wno-error=use-after-free" }} {_TOOLCHAIN}.'
    ),
    r"cannot use keyword .false|.bool. cannot be defined via .typedef": (
        "gcc 15 defaults to C23, which this tree's boot code is not. Set"
        f' make = {{ KCPPFLAGS = "-std=gnu11" }} or compiler = "gcc-14" {_TOOLCHAIN}.'
    ),
    r"code model kernel does not support PIC mode": (
        "Trees before 4.9 do not expect a default of PIE."
        f' Set make = {{ KCPPFLAGS = "-fno-pie" }} {_TOOLCHAIN}.'
    ),
    r"objtool: missing symbol table": (
        "This tree's objtool is older than binutils 2.36. Add Linux commit 1d489151e9f9 to patches, or name"
        f" older binutils {_TOOLCHAIN}."
    ),
    r"New address family defined, please update secclass_map": (
        "This tree's SELinux reads the host's newer headers. Add Linux commit dfbd199a7cfe to patches, or put"
        ' "CONFIG_SECURITY_SELINUX=n" in kconfig.'
    ),
    r"No rule to make target .*\.pem": "The configuration names a missing certificate. Empty that option.",
    r"pahole.* is not available|Failed to generate BTF|FAILED: load BTF": (
        "BTF needs a pahole that suits the tree. Install one, or take CONFIG_DEBUG_INFO_BTF out of kconfig."
    ),
    r"(gelf|libelf)\.h: No such file": "Install libelf-dev.",
    r"openssl/\w+\.h: No such file": "Install libssl-dev.",
    _NOT_INSTALLED: "Install that program.",
    r"[Uu]nmet build dependencies": "Install the packages that are named above.",
    r"No space left on device": "Free some space, for example with `kmatrix cache prune`.",
    _TOO_MANY_JOBS: "The host ran out of memory, processes or files. Set KMATRIX_JOBS to fewer compilers.",
    r"failed to distribute.*fallbacks are disabled": (
        "No server compiled that file. Check DISTCC_HOSTS and the servers' logs. If the source is at fault,"
        " a run without DISTCC_FALLBACK=0 shows that."
    ),
    r"all warnings being treated as errors": (
        'A newer compiler has newer warnings. Put "CONFIG_WERROR=n" in kconfig, or set'
        f' make = {{ WERROR = "0" }} for objtool or an older compiler {_TOOLCHAIN}.'
    ),
}
_ERROR = re.compile("|".join([r"\b[Ee]rror:|ERROR|undefined reference|\*\*\*|not found", *REMEDIES]))
_STEP = re.compile(r"  [A-Z][A-Z_]+ ")
_OF_THE_HOST = re.compile(
    r"No space left on device|Disk quota exceeded|Read-only file system|Input/output error"
    rf"|{_TOO_MANY_JOBS}|(Killed|Terminated)$|: out of memory|Cannot allocate memory|memory exhausted"
    rf"|{_NOT_INSTALLED}|(gelf|libelf|openssl/\w+)\.h: No such file"
    r"|failed to distribute.*fallbacks are disabled|ccache: error"
)
_QUOTED_SOURCE = re.compile(r"\s*\d+ \|")


class DoesNotBuild(Failure):
    """The fault is in the tree, as far as can be told, and not in this machine. Another commit may build."""


def make_failure(lines: Sequence[str], log: Path, *, killed: bool = False) -> Failure:
    host = any(_OF_THE_HOST.search(line) for line in lines if not _QUOTED_SOURCE.match(line))
    said = [line[:300] for line in lines if line and not _STEP.match(line)]
    if not any("fallbacks are disabled" in line for line in said):
        # distcc got over its own errors, which would crowd out the compiler's.
        said = [line for line in said if not line.startswith("distcc[")]
    first = next((number for number, line in enumerate(said) if _ERROR.search(line)), len(said) - 12)
    shown = said[max(first - 3, 0) :][:20] or lines[-5:]
    text = "\n".join(lines)
    remedies = [remedy for pattern, remedy in REMEDIES.items() if re.search(pattern, text)]
    kind = Failure if killed or host else DoesNotBuild
    return kind("\n  ".join(["make failed:", *shown]), "\n".join([*remedies[:1], f"The whole log is {log}"]))
