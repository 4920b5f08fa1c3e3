"""A small web shop in QEMU: Debian with systemd, nginx and PostgreSQL, two kernels, and kmatrix installed.

Its script runs at every boot, of the usual kernel and of each cell. `$boot` counts the former.
"""

import compileall
import contextlib
import importlib
import py_compile
import shutil
from pathlib import Path

from kmatrix.host import debian, process
from kmatrix.host.files import resource
from kmatrix.targets.qemu.guest import Guest
from tests.files import write_files
from tests.system.debian_guest import make_guest
from tests.system.harness import boot
from tests.system.launch.server import installed

PACKAGES = ("python3", "nginx-light", "postgresql", "wrk", "linux-image-6.12-cloud-amd64")
UNUSED = [
    *(f"/usr/lib/x86_64-linux-gnu/{library}*" for library in ("libLLVM", "libz3")),
    "/usr/lib/postgresql/*/lib/bitcode/*",
    *(f"/lib/modules/*/kernel/drivers/{folder}/*" for folder in ("infiniband", "net/ethernet")),
]
# As `QUICK` in debian_guest, but with the usual mitigations.
_PARAMETERS = "cryptomgr.notests init_on_alloc=0 no_timer_check systemd.default_timeout_start_sec=900"
# Each of these makes a boot much cheaper to emulate.
UNPROTECTED, NO_DATABASE = "mitigations=off", "systemd.mask=postgresql@15-main.service"
_LIBRARIES = ("pydantic", "pydantic_core", "annotated_types", "typing_inspection", "typing_extensions")
_PRELUDE = """
cd /root
kmatrix() { python3 -I -m kmatrix "$@"; }
step() {
    name=$1; shift
    echo "kmatrix: step $name"
    said=$("$@" 2>&1 </dev/null)
    printf '<%s %s>\\n%s\\n</>\\n' "$name" $? "$said"
}
up() { systemctl is-system-running --wait >/dev/null; }
left_behind() { find /etc/systemd /var/lib /run/kmatrix* /.kmatrix -path '*kmatrix*' 2>/dev/null; true; }
listing() { find /etc /root /boot /var/lib -xdev -path /var/lib/postgresql -prune -o -printf '%p %T@\\n'; }
off() { systemctl poweroff; }
start() {
    trap '' TERM  # the shutdown may begin before the step has printed
    step start ${program-kmatrix} system "$@" -o results --yes --resume-after 1s
    case $said in *'has begun'*) ;; *) off ;; esac
}
if grep -q kmatrix.system /proc/cmdline; then boot=cell; else echo >>boots; boot=$(wc -l <boots); fi
echo "kmatrix: boot $boot of $(uname -r)"
"""
PGBENCH = """
[workload.pgbench]
ready = "/usr/lib/postgresql/15/bin/pg_isready"
setup = "echo 'SELECT 1' >query"
command = "runuser -u postgres -- /usr/lib/postgresql/15/bin/pgbench --no-vacuum --file query --time 2"
results = { format = "pgbench" }
"""


def settings():
    """The second kernel is among Debian's security updates."""
    line = f"deb {debian.mirrors()[1]} {debian.DEFAULT_SUITE}-security main\n"
    return {"etc/apt/sources.list.d/security.list": line}


class Shop:
    def __init__(self, folder, script, texts, files=None, system=None, parameters=""):
        """`texts` go into /root, by name. `system` names other packages, as `make_guest` takes them."""
        write_files(folder / "texts", texts)
        files = {"/root": f"{folder}/texts/."} | (files or {}) | installed(folder) | _libraries(folder)
        data = "/usr/lib/python3/dist-packages/kmatrix/data"
        files |= {f"{data}/{path}": resource(path) for path in ("kernel-configs", "runner/workloads")}
        self.folder = folder
        self.disk = make_guest(
            folder / "shop.img",
            _PRELUDE + script,
            files,
            parameters=f"{_PARAMETERS} {parameters}",
            **(system or {"packages": PACKAGES, "without": UNUSED, "settings": settings()}),
        )

    @contextlib.contextmanager
    def power_on(self):
        with boot(self.disk, guest=Guest(cpus=1)) as machine:
            yield machine

    def run(self):
        """From power-on until it switches off. Gives what the console has shown."""
        with self.power_on() as machine:
            return machine.wait_until_off()

    def fetch(self, path):
        """A folder of the guest's, which has to be off."""
        (target := self.folder / "fetched").mkdir(exist_ok=True)
        process.run(["debugfs", "-R", f"rdump {path} {target}", self._file_system])
        return target / Path(path).name

    def check_unharmed(self):
        process.run(["e2fsck", "-fn", self._file_system])

    @property
    def _file_system(self):
        return f"{self.disk}?offset={1 << 20}"


def _libraries(folder):
    """What reading a matrix needs, compiled here."""
    (copies := folder / "libraries").mkdir()
    for name in _LIBRARIES:
        source = Path(importlib.import_module(name).__file__)
        if source.name == "__init__.py":
            shutil.copytree(source.parent, copies / name, ignore=shutil.ignore_patterns("__pycache__", "v1"))
        else:
            shutil.copy(source, copies)
    compileall.compile_dir(copies, quiet=1, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    return {"/usr/local/lib/python3.11/dist-packages": f"{copies}/."}
