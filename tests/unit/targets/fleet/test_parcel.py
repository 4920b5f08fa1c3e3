"""What a host is sent is all that it needs."""

import os
import subprocess
import sys
import tarfile
from dataclasses import replace
from pathlib import Path

import pytest

from kmatrix.host import process
from kmatrix.packs.prepare import Parts
from kmatrix.plan.load import load_matrix
from kmatrix.targets.fleet import prepared
from kmatrix.targets.fleet.messages import Contents
from kmatrix.targets.fleet.parcel import make_parcel
from kmatrix.targets.fleet.source import read_source
from kmatrix.targets.system import planning
from tests import wheel
from tests.unit.targets.fleet.stand_ins import MEGABYTE, make_image

OURS = "{}.{}".format(*sys.version_info)
MATRIX = """
workloads = ["syscall", "own"]
[kernels.usual]
binary = "host"
[axes]
pti = [false, true]
[workload.own]
command = "true"
files = ["data"]
"""


def on_a_host(parcel, *arguments):
    """With the standard library and the parcel alone."""
    host = parcel.with_name("host")
    if not host.exists():
        process.run([sys.executable, "-m", "tarfile", "--extract", parcel, host])
    return process.output([sys.executable, "-S", *arguments], cwd=host, env={"PYTHONPATH": "packages"})


def test_the_holes_of_an_image_do_not_travel(tmp_path):
    image, parcel = make_image(tmp_path / "sweep.img", megabytes=6000), tmp_path / "parcel.tar.gz"
    make_parcel(read_source(image), Contents("1", ("a",)), parcel)
    assert "6 boots" in on_a_host(parcel, "-m", "kmatrix", "status", "sweep.img")
    on_a_host(parcel, "-c", "from kmatrix.targets.launch import resume, start")
    copy = (tmp_path / "host/sweep.img").stat()
    assert parcel.stat().st_size < 10 * MEGABYTE
    assert (copy.st_size, copy.st_blocks * 512 < MEGABYTE) == (image.stat().st_size, True)


def test_a_controller_from_the_wheel_sends_a_matrix_with_its_files_and_programs(tmp_path):
    (tmp_path / "desk/data").mkdir(parents=True)
    (tmp_path / "desk/data/link").symlink_to("/nowhere/else")
    (tmp_path / "desk/matrix.toml").write_text(MATRIX)
    site, parcel = wheel.install(tmp_path / "site"), tmp_path / "parcel.tar.gz"
    send = f"""
from pathlib import Path
from kmatrix.targets.fleet import messages, parcel, playbook, source
contents = messages.Contents("1", ("a", "b"), ("{OURS}",))
parcel.make_parcel(source.read_source(Path("desk/matrix.toml")), contents, Path("parcel.tar.gz"))
print(playbook.PLAYBOOK.resolve(strict=True))
"""
    done = subprocess.run(
        [sys.executable, "-c", send],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(site)},
        capture_output=True,
    )
    assert done.stdout.startswith(bytes(site)), done.stderr
    (tmp_path / "desk").rename(tmp_path / "gone")
    receive = """
from pathlib import Path
from kmatrix.targets.fleet import prepared
from kmatrix.targets.system import start
matrix, built = prepared.load(Path())
syscall, own = (parts.files for parts in built.workloads)
print(*matrix.hosts, (own / "data/link").readlink(), *(path.read_bytes()[1:4] for path in syscall.iterdir()))
"""
    assert on_a_host(parcel, "-c", receive) == "a b /nowhere/else b'ELF'\n"


def test_the_packs_of_a_workload_are_stored_from_the_parcel(tmp_path, monkeypatch):
    packs = {name: tmp_path / name for name in ("pack", "perf")}

    class Gathered(Parts):
        def stored(self, compression, store):
            return replace(self.workload, **{name: store(path) for name, path in packs.items()})

    for name, path in packs.items():
        path.write_text(name)
    (tmp_path / "data").touch()
    (tmp_path / "matrix.toml").write_text(MATRIX)
    (sent := tmp_path / "sent").mkdir()
    monkeypatch.setattr(planning, "gather", lambda spec, loose: Gathered(spec.workload, None, None, ((), "")))
    prepared.save(load_matrix(tmp_path / "matrix.toml"), sent)
    stored = prepared.load(sent)[1].workloads[1].stored("gzip", Path.read_text)
    assert (stored.name, stored.pack, stored.perf) == ("own", "pack", "perf")


@pytest.mark.slow
def test_a_host_with_another_python_gets_a_wheel_for_that(tmp_path):
    other = "3.13" if OURS != "3.13" else "3.12"
    (tmp_path / "data").touch()
    (tmp_path / "matrix.toml").write_text(MATRIX)
    make_parcel(
        read_source(tmp_path / "matrix.toml"), Contents("1", ("a",), (OURS, other)), tmp_path / "parcel"
    )
    with tarfile.open(tmp_path / "parcel") as parcel:
        compiled = {name.split("-")[1] for name in parcel.getnames() if "/_pydantic_core.cpython" in name}
    assert compiled == {OURS.replace(".", ""), other.replace(".", "")}
