"""A miniature kernel tree, and matrices around it."""

import re
import shutil
import subprocess
from pathlib import Path

from kmatrix.host.files import resource
from kmatrix.kernels.obtain import obtain
from kmatrix.plan.load import load_matrix

FAKE_LINUX = Path(__file__).with_name("fake_linux")


def make_tree(path):
    """It offers every option that the shipped fragments insist on."""
    shutil.copytree(FAKE_LINUX, path, ignore=shutil.ignore_patterns("__pycache__"))
    text = "".join(file.read_text() for file in sorted(resource("kernel-configs").glob("*.config")))
    lines = (line for line in text.splitlines() if "# optional" not in line or "TRUSTED_KEYS" in line)
    options = dict(re.findall(r"^CONFIG_(\w+)=(.)", "\n".join(lines), re.MULTILINE))
    own = (path / "Kconfig").read_text()
    kinds = {name: "string" if first == '"' else "tristate" for name, first in options.items()}
    entries = (f'config {n}\n\t{kind} "{n}"\n\n' for n, kind in kinds.items() if f"config {n}\n" not in own)
    (path / "fragments").mkdir()
    (path / "fragments/Kconfig").write_text("".join(entries))
    (path / "kernel").mkdir()
    for name in ("main", "fork"):
        (path / f"kernel/{name}.c").write_text(f"const char *{name}_file = __FILE__;\nint {name}_n = 1;\n")
    (path / ".gitignore").write_text("*.o\n.config\n/*\n!/debian/\n")
    return path


class Workshop:
    """A folder with a tree called `linux` in it."""

    def __init__(self, folder):
        self.folder = folder
        self.tree = make_tree(folder / "linux")

    def matrix(self, kernel="", variants="[variants.plain]", source="linux", config="qemu"):
        path = self.folder / "matrix.toml"
        table = f'[kernels.k]\nsource = "{source}"\nconfig = "{config}"\n{kernel}'
        path.write_text(f'workloads = ["syscall"]\n{table}\n{variants}\n')
        return path

    def obtain(self, *arguments, **keywords):
        return obtain(load_matrix(self.matrix(*arguments, **keywords)))

    def kernel(self, *arguments, **keywords):
        (kernel,) = self.obtain(*arguments, **keywords).values()
        return kernel

    def edit(self, name="kernel/fork.c"):
        with (self.tree / name).open("a") as file:
            file.write(f"int edit_{file.tell()};\n")

    def commit(self):
        if not (self.tree / ".git").exists():
            (self.tree / ".gitignore").write_text("*.o\n.config\n")
            self.git("init", "-q", "-b", "main")
        self.git("add", ".")
        self.git("-c", "user.name=a", "-c", "user.email=a@localhost", "commit", "-qm", "change")
        return self.git("rev-parse", "HEAD")

    def git(self, *arguments):
        return subprocess.check_output(["git", *arguments], cwd=self.tree, text=True).strip()

    def tarball(self, name="linux.tar.xz"):
        subprocess.run(["tar", "-caf", name, "linux"], cwd=self.folder, check=True)
        return self.folder / name


def compiled(capsys):
    """How many files each compile since the last call took."""
    return [int(count) for count in re.findall(r"(\d+) files? compiled", capsys.readouterr().err)]
