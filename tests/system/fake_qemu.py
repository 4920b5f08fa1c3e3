"""Takes QEMU's command line, and runs the agent's own loop on the image, for kernels that cannot boot.

`getppid` takes 60 more in a kernel whose code holds the words "slows getppid".
"""

import gzip
import json
import sys
from pathlib import Path

from kmatrix.agent.machines.image import Wanted
from kmatrix.formats.records import Measured
from kmatrix.formats.workloads import Metric, Result
from tests.unit.fake_machine import FakeMachine


class Guest(FakeMachine):
    def __init__(self, image, cpu):
        self.path, self.cell, self.said, self.starts, self.clock, self.serial = image, None, [], 0, 0.0, ""
        self.fault = lambda step: None
        self.changes = lambda: {"cpu_model": cpu, "version": self.cell.info.version if self.cell else ""}

    def load(self, cell, parameters, call, disk):
        super().load(cell, parameters, call, disk)
        self.loaded = Wanted(self.history().plan.id, self.loaded.token, self.loaded.offset)

    def measure(self, plan, workload, disk):
        with self.path.open("rb") as file:
            file.seek(self.cell.boot.kernel.offset)
            kernel = file.read(self.cell.boot.kernel.size)
        added = 60 * (b"slows getppid" in gzip.decompress(kernel[kernel.index(b"\x1f\x8b\x08") :]))
        metrics = (
            Metric(name, declared.unit, declared.better, (350.17 + added * (name == "getppid"),))
            for name, declared in workload.metrics.items()
        )
        return Measured(Result(workload.name, tuple(metrics)))


if __name__ == "__main__":
    given = dict(zip(sys.argv, sys.argv[1:], strict=False))
    image = Path(json.loads(given["-blockdev"])["file"]["filename"])
    Guest(image, given["-cpu"].partition("model-id=")[2] if "-icount" in given else "").power_on()
