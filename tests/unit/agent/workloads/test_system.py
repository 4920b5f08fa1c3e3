"""What a workload's root is made of. Mounting it is tested in a guest."""

import os
import zlib

from kmatrix.agent.workloads import system
from kmatrix.agent.workloads.run import Place, run_workload
from kmatrix.formats.blob import Blob
from kmatrix.formats.workloads import Workload
from kmatrix.linux.block import devices


def test_what_programs_write_to_is_copied_unless_it_is_large(tmp_path):
    source, root = tmp_path / "source", tmp_path / "root"
    for name in ("usr/bin/sh", "etc/hosts", "var/lib/small/key", "var/lib/large/table", "srv/film", "init"):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text("text")
    for name in ("var/lib/large/table", "srv/film"):
        os.truncate(source / name, system.MOST_COPIED)
    (source / "var/lib/small/key").chmod(0o640)
    (source / "bin").symlink_to("usr/bin")
    (source / "opt").mkdir()
    root.mkdir()

    layout = system.layout(str(source), holds_files=False)
    assert layout.read_only == ("/usr", "/srv/film", "/var/lib/large")
    assert layout.notes == {"read_only": "too large to copy: /srv/film /var/lib/large"}
    owners = system.furnish(str(root), str(source), layout, "", Workload("w", 1, user="nobody"))
    assert (root / "var/lib/small/key").read_text() == "text"
    assert (os.readlink(root / "bin"), os.listdir(root / "var/lib")) == ("usr/bin", ["small"])
    assert (root / "etc/hosts").read_text().endswith(f"\n127.0.1.1 {os.uname().nodename}\n")
    assert not (root / "init").exists()
    assert owners["/var/lib/small/key"] == system.Owner(os.getuid(), os.getgid(), 0o640)
    assert (owners["/var/tmp"].mode, owners["/tmp/work"].uid) == (0o1777, system.NOBODY)


def test_a_damaged_pack_is_not_used(tmp_path):
    pack, disk = bytes(range(251)) * 10_000, tmp_path / "disk"
    blob = Blob(4096, len(pack), zlib.crc32(pack))
    disk.write_bytes(bytes(4096) + pack + b"the next blob")
    assert devices.is_whole(str(disk), blob)
    disk.write_bytes(bytes(4096) + pack[:-1])
    assert not devices.is_whole(str(disk), blob)
    disk.write_bytes(bytes(4096) + pack[:-1] + b"?")
    assert not devices.is_whole(str(disk), blob)
    assert "its pack is damaged" in run_workload(Workload("w", 1, pack=blob), Place(str(disk))).error
