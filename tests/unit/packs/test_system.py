"""Packs of Debian's real packages. They share the usual cache, in which the base system is made once."""

import os
import re
import shutil
import zipfile
from pathlib import Path

import pytest

from kmatrix.host import debian, process
from kmatrix.host.errors import Failure
from kmatrix.packs import owners, pack, sandbox, system, tree
from kmatrix.packs.prepare import gather
from kmatrix.plan.workloads import WorkloadTable, workload_specs


def gathered(**keys):
    [spec] = workload_specs(["own"], {"own": WorkloadTable(command="true", **keys)}, Path(), False)
    return gather(spec)


def listing(squashfs):
    """The mode and owner of each path."""
    lines = process.output(["unsquashfs", "-lln", squashfs])
    found = re.findall(r"^(\S{10}) (\d+/\d+) .*? squashfs-root(.*?)(?: -> .*)?$", lines, re.MULTILINE)
    return {path or "/": f"{mode} {owner}" for mode, owner, path in found}


def install_made_up(tmp_path, monkeypatch, postinst):
    control = tmp_path / "package/DEBIAN"
    control.mkdir(parents=True, mode=0o755)
    fields = "Package: made-up\nVersion: 1\nArchitecture: all\nMaintainer: a <a@localhost>\nDescription: x\n"
    (control / "control").write_text(fields)
    (control / "postinst").write_text(f"#!/bin/sh -e\n{postinst}")
    (control / "postinst").chmod(0o755)
    process.run(["dpkg-deb", "--build", control.parent, deb := tmp_path / "made-up.deb"])
    package, download = debian.Package("made-up", "1", "", 0, ()), debian.Archive.download_all
    monkeypatch.setattr(
        debian.Archive, "download_all", lambda self, all: [deb] if all == [package] else download(self, all)
    )
    steps = (("Inst", "made-up"), ("Conf", "made-up"))
    planned = system.System((package,), system.plan([], scripts=True).base, steps)
    return system.install(planned, tmp_path / "root")


def test_servers_are_set_up_as_on_debian():
    parts = gathered(debian=["nginx", "redis-server"])
    root, seen = parts.root, listing(pack.squashed(parts.root, "own", "lzo"))
    redis = "/".join(re.search(r"^redis:x:(\d+):(\d+)", (root / "etc/passwd").read_text(), re.M).groups())
    assert seen["/var/lib/redis"] == f"drwxr-x--- {redis}"
    assert seen["/run/redis"] == f"drwxr-sr-x {redis}"
    assert seen["/var/log/nginx/access.log"] == "-rw-r----- 33/4"
    assert seen["/etc/shadow"] == "-rw-r----- 0/42"
    assert seen["/var/tmp"] == seen["/tmp"] == "drwxrwxrwt 0/0"
    assert (seen["/"], seen["/usr/bin/su"]) == ("drwxr-xr-x 0/0", "-rwsr-xr-x 0/0")
    assert seen["/etc/redis/redis.conf"] == f"-rw-r--r-- {redis}"
    usual = "/etc/nginx/sites-enabled/default /etc/os-release /etc/services /etc/protocols /etc/nsswitch.conf"
    for path in (
        *usual.split(),
        "/etc/ld.so.cache",
        "/var/run/lock",
        "/bin/awk",
        "/usr/bin/sh",
        "/sbin/nginx",
    ):
        assert tree.find(root, path), path
    assert not tree.find(root, "/usr/sbin/policy-rc.d")
    # In the cache nothing is set-user-ID, or open to the machine's other users.
    assert process.output(["find", root, "!", "-type", "l", "-perm", "/6022"]) == ""


def test_a_script_runs_whole_and_sees_nothing_of_the_host(tmp_path, monkeypatch):
    postinst = f"""
    for name in one two; do update-alternatives --install /usr/bin/$name $name /usr/bin/true 1; done
    useradd --system --uid 321 --no-user-group own
    install -d -o own -m 700 '/var/lib/own (é)'
    touch '/var/lib/own (é)/made'
    invoke-rc.d --query procps start || echo $? >/etc/denied
    tail -n +3 /proc/net/dev | cut -d: -f1 >/etc/interfaces
    test ! -e '{tmp_path}'
    test ! -w /proc/sys/kernel/printk || ! grep -q ' /proc proc rw' /proc/mounts
    """
    owned, root = install_made_up(tmp_path, monkeypatch, postinst), tmp_path / "root"
    assert tree.find(root, "/bin/two") == root / "usr/bin/true"
    assert (root / "etc/denied").read_text() == "101\n"
    assert "lo" in (names := (root / "etc/interfaces").read_text().split())
    assert not [name for name in names if name.startswith(("eth", "en", "wl"))]
    (tmp_path / "actions").write_text(owners.squashfs_actions(owned))
    shutil.rmtree(root / "usr")
    process.run(["mksquashfs", "root", "pack", "-quiet", "-action-file", "actions"], cwd=tmp_path)
    seen = listing(tmp_path / "pack")
    assert seen["/var/lib/own (é)"] == "drwx------ 321/0"
    assert seen["/var/lib/own (é)/made"] == "-rw-r--r-- 321/0"


def test_a_script_that_fails_is_quoted(tmp_path, monkeypatch):
    with pytest.raises(Failure, match=r"(?s)no licence server\n.*package made-up") as caught:
        install_made_up(tmp_path, monkeypatch, "echo no licence server; exit 1")
    assert "debian_scripts = false" in caught.value.hint


def test_without_a_sandbox_packages_are_only_unpacked(monkeypatch, capsys):
    monkeypatch.setattr(sandbox, "obstacle", lambda: "no permission")
    root = gathered(debian=["bash"]).root
    assert re.search(r"warning: .*not set up.*no permission", capsys.readouterr().err)
    assert tree.find(root, "/bin/awk") == root / "usr/bin/mawk"
    assert tree.find(root, "/var/run/lock") and "www-data" in (root / "etc/passwd").read_text()
    assert gathered(debian=["bash"], debian_scripts=False).root == root
    assert "warning" not in capsys.readouterr().err


def wheel(folder, name, version, *requirements):
    info, needs = f"{name}-{version}.dist-info", "".join(f"Requires-Dist: {r}\n" for r in requirements)
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        archive.writestr(f"{name}.py", "")
        archive.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
        )
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/entry_points.txt", f"[console_scripts]\n{name} = {name}:main\n")
        archive.writestr(f"{info}/RECORD", "")


@pytest.mark.slow
def test_wheels_suit_the_pack_and_the_image_holds_those_that_it_records(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", os.fspath(tmp_path))
    markers = ("old; python_full_version < '3.11.3'", "new; python_full_version >= '3.11.3'")
    wheel(tmp_path, "old", "1")
    wheel(tmp_path, "new", "1")
    made = []
    for version in ("1.0", "2.0"):
        wheel(tmp_path, "bench", version, *markers)
        parts = gathered(python=["bench"])
        made.append(squashfs := pack.squashed(parts.root, "own", "lz4"))
        assert parts.workload.packages == {"bench": version, "old": "1"}
        assert re.findall(r"bench-([\d.]+)\.dist-info$", "\n".join(listing(squashfs)), re.M) == [version]
        assert tree.find(parts.root, "/usr/local/bin/bench").read_text().startswith("#!/usr/bin/python3\n")
        shutil.rmtree(parts.root.parent)
    for squashfs in made:
        shutil.rmtree(squashfs.parent)
