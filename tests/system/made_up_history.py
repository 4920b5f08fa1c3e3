"""Debian's 6.12 in a git repository, with 48 made-up commits on top, of which we know what each costs.

The tag `good` is the tree as Debian has it. On the branch `one`, one commit slows `getppid`. The branch `two`
shares the commits before a second one that does. The IDs are the same on every machine that has the same
package, and the repository lies in the cache, so a second run finds its builds there.
"""

import os
import subprocess
from pathlib import Path

from kmatrix.host import cache
from kmatrix.kernels.sources.trees import source_trees
from kmatrix.plan.kernel_spec import DebianPackage, KernelSpec

COMMITS = 48
# A bisection looks at the middle first.
BROKEN = (23, 24, 36)
# By the commit's number, the function that it adds to getppid.
CULPRITS = {"one": {29: "audit_parent"}, "two": {29: "audit_parent", 42: "count_lookups"}}

MATRIX = """
rounds = 3
quick = true
workloads = ["syscall"]
launcher = "linux"
[kernels.linux]
source = "{source}"
config = "qemu"
[variants.default]
# The emulator is slow at switching page tables and at waiting for timers.
pti = false
cmdline = "no_timer_check nolapic_timer"
"""

# A turn of the loop is three instructions.
_SLOW = """static noinline void {name}(void)
{{
	int turn;

	for (turn = {turns}; turn; turn--)
		asm volatile("nop");
}}

"""
_FILLER = """
static __used int made_up(void)
{{
	return {value};
}}
"""
_GETPPID = "SYSCALL_DEFINE0(getppid)\n{\n\tint pid;\n\n"


def repository():
    """A checkout with no files in it: only its commits are of use."""
    spec = KernelSpec("linux", "", source=DebianPackage("", "linux-source-6.12"))
    with source_trees([spec]) as trees:
        tree = trees[spec]
        inputs = {"tree": tree.identity, "commits": COMMITS, "broken": BROKEN, "culprits": CULPRITS}
        return (
            cache.cached("histories", inputs, lambda entry: _make(entry / "linux", tree.contents.folder))
            / "linux"
        )


def commit(branch, number):
    return _git(repository(), "rev-parse", f"{branch}~{COMMITS - number}")


def _git(folder, *arguments, given=None):
    settings = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    done = subprocess.run(
        ["git", *arguments], cwd=folder, env=settings, input=given, stdout=subprocess.PIPE, check=True
    )
    return done.stdout.decode().strip()


def _make(folder: Path, tree: Path):
    folder.mkdir()
    _git(folder, "init", "--quiet", "--initial-branch=one")
    # Straight into one pack, with no search for deltas.
    _git(folder, "config", "core.bigFileThreshold", "1")
    _git(folder, "config", "core.compression", "1")
    _git(tree, f"--git-dir={folder}/.git", "--work-tree=.", "add", "--force", ".")
    stream = _commit("refs/tags/good", 0, "Linux 6.12") + f'M 040000 {_git(folder, "write-tree")} ""\n'
    for branch, culprits in CULPRITS.items():
        for number in range(1, COMMITS + 1):
            subject, files = _change(tree, number, culprits)
            stream += _commit(f"refs/heads/{branch}", number, subject)
            stream += "from refs/tags/good\n" if number == 1 else ""
            stream += "".join(f"M 100644 inline {name}\n{_data(text)}" for name, text in files.items())
    _git(folder, "fast-import", "--quiet", given=stream.encode())


def _data(text):
    return f"data {len(text.encode())}\n{text}\n"


def _commit(ref, number, subject):
    when = 1_700_000_000 + 3600 * number
    return f"commit {ref}\ncommitter A Developer <developer@example.org> {when} +0000\n{_data(subject)}"


def _change(tree, number, culprits):
    """The subject of a commit, and the files that it writes."""
    if number in culprits:
        text = (tree / "kernel/sys.c").read_text()
        assert _GETPPID in text
        for place, name in enumerate(name for at, name in culprits.items() if at <= number):
            # Of two equal functions, the compiler would keep one.
            function = _SLOW.format(name=name, turns=19 + place)
            text = text.replace(_GETPPID, f"{function}{_GETPPID}\t{name}();\n")
        return f"sys: call {culprits[number]}() in getppid", {"kernel/sys.c": text}
    value = "undeclared" if number in BROKEN else number
    text = (tree / "kernel/exec_domain.c").read_text() + _FILLER.format(value=f"{value} + {number}")
    return f"exec_domain: change number {number}", {"kernel/exec_domain.c": text}
