"""`make bench` prints the table of docs/performance.md. Arguments name parts of it."""

import shutil
import sys
from pathlib import Path

from tests.bench import agreement, builds, commands, fleet, hops
from tests.bench.figures import HEADING

PARTS = {
    "hops": hops.hops,
    "reboot": hops.reboot,
    "late": hops.late,
    "compiled": builds.compiled,
    "ready-made": builds.ready_made,
    "getppid": agreement.getppid,
    "start": commands.start,
    "report": commands.report,
    "fleet": fleet.fleet,
}

if unknown := set(sys.argv[1:]) - set(PARTS):
    sys.exit(f"There is no benchmark {', '.join(sorted(unknown))}. Choose from: {', '.join(PARTS)}")
print(HEADING)
for name in sys.argv[1:] or PARTS:
    folder = Path("out/bench", name).absolute()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for figure in PARTS[name](folder):
        print(figure.row(), flush=True)
