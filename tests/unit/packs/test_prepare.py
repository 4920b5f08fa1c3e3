import os

import pytest

from kmatrix.formats.workloads import Workload
from kmatrix.host import process
from kmatrix.host.errors import BadInput
from kmatrix.packs import unscripted
from kmatrix.packs.pack import compression_for
from kmatrix.packs.prepare import gather
from kmatrix.plan.workloads import WorkloadTable, workload_specs


@pytest.fixture
def gathered(tmp_path, own_cache):
    def gathered(*releases, **keys):
        [spec] = workload_specs(["own"], {"own": WorkloadTable(command="true", **keys)}, tmp_path, False)
        parts = gather(spec)
        for release in releases:
            parts.check_kernel(release)
        return parts

    return gathered


def test_a_plain_command_needs_nothing(gathered):
    parts = gathered()
    assert (parts.files, parts.root) == (None, None)


def test_files_are_readable_by_all_and_follow_an_edit(gathered, tmp_path):
    (tmp_path / "data").write_text("one")
    (tmp_path / "data").chmod(0o600)
    first = gathered(files=["data"]).files
    assert (first / "data").stat().st_mode & 0o777 == 0o644
    assert gathered(files=["data"]).files == first
    (tmp_path / "data").write_text("two")
    assert (gathered(files=["data"]).files / "data").read_text() == "two"


def test_a_program_is_compiled_and_refused_on_a_kernel_older_than_its_c_library_allows(gathered, tmp_path):
    (tmp_path / "main.c").write_text('#include <stdio.h>\nint main(void) { puts("hi"); }')
    keys = {"files": ["main.c"], "program": "hello"}
    assert process.output([gathered("4.15.0-20-generic", **keys).files / "hello"]) == "hi\n"
    with pytest.raises(BadInput, match=r"cannot run on 2\.6\.18-el5: hello asks for Linux"):
        gathered("6.1.0", "2.6.18-el5", **keys)


def test_oldest_kernel_is_compared_as_a_version(gathered):
    gathered("5.10.0-rc1", "6.1", oldest_kernel="5.9")
    with pytest.raises(BadInput, match=r"cannot run on 5\.4\.0"):
        gathered("5.10.0", "5.4.0", oldest_kernel="5.9")


def test_alternatives_are_read_from_a_postinst():
    script = """
    # update-alternatives --install /no no /no 1
    update-alternatives --quiet --install /usr/bin/awk awk /usr/bin/mawk 5 \\
        --slave "/usr/bin/nawk" nawk /usr/bin/mawk; true
    update-alternatives --remove awk /usr/bin/mawk
    """
    assert unscripted.alternatives(script) == [
        (5, "/usr/bin/awk", "/usr/bin/mawk"),
        (5, "/usr/bin/nawk", "/usr/bin/mawk"),
    ]


@pytest.mark.parametrize("lacks", ["BLK_DEV_LOOP", "SQUASHFS", "EXT4_FS"])
def test_a_kernel_that_cannot_mount_the_pack_is_refused(lacks):
    config = {"BLK_DEV_LOOP": "m", "SQUASHFS": "y", "SQUASHFS_XZ": "y", "EXT4_FS": "m"}
    on_disk = [Workload("w", 1, scratch=1)]
    assert compression_for({"k": config}, on_disk) == "xz"
    assert compression_for({"k": config | {"EXT4_FS": "n"}}, [Workload("w", 1)]) == "xz"
    assert compression_for({"k": config | {lacks: "n"}}, []) == ""
    with pytest.raises(BadInput, match=f"w cannot run on k, which lacks CONFIG_{lacks}$"):
        compression_for({"k": config | {lacks: "n"}}, on_disk)


def test_a_named_link_is_followed_and_keeps_its_name(gathered, tmp_path):
    (tmp_path / "bench-1.2").write_text("content")
    (tmp_path / "bench").symlink_to("bench-1.2")
    (tmp_path / "gone").symlink_to("nowhere")
    [arrived] = gathered(files=["bench"]).files.iterdir()
    assert (arrived.name, arrived.is_symlink(), arrived.read_text()) == ("bench", False, "content")
    with pytest.raises(BadInput, match="gone is a link to nowhere, which does not exist"):
        gathered(files=["gone"])


@pytest.mark.parametrize("keys", [{"files": ["app"]}, {"folder": "app"}])
def test_inside_a_folder_a_link_stays_unless_it_climbs_out(gathered, tmp_path, keys):
    app, shared = tmp_path / "app", tmp_path / "shared"
    (app / "sub").mkdir(parents=True)
    shared.mkdir()
    (app / "workload.toml").write_text("")
    (app / "data").write_text("own")
    (shared / "table").write_text("one")
    (shared / "alias").symlink_to("table")
    kept = {"os": "/etc/os-release", "dangling": "nowhere", "sub/up": "../data", "self": ".", "loop": "loop"}
    for name, target in (kept | {"shared": "../shared"}).items():
        (app / name).symlink_to(target)

    def arrived():
        return gathered(**keys).files / ("app" if "files" in keys else "")

    assert {name: os.readlink(arrived() / name) for name in kept} == kept
    assert not (arrived() / "shared").is_symlink()
    assert os.readlink(arrived() / "shared/alias") == "table"
    (shared / "table").write_text("two")
    assert (arrived() / "shared/table").read_text() == "two"
    (app / "dangling").unlink()
    (app / "dangling").symlink_to("elsewhere")
    (app / "empty").mkdir()
    assert os.readlink(arrived() / "dangling") == "elsewhere"
    assert (arrived() / "empty").is_dir()


def test_a_link_does_not_carry_the_new_modes_to_what_it_leads_to(gathered, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "private").touch(0o600)
    (tmp_path / "app/link").symlink_to(tmp_path / "private")
    gathered(files=["app"])
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("make", "cause"),
    [(lambda path: path.symlink_to(".."), "holds the link itself"), (os.mkfifo, "neither a file")],
)
def test_what_cannot_be_copied_is_refused(gathered, tmp_path, make, cause):
    (tmp_path / "app").mkdir()
    make(tmp_path / "app/odd")
    with pytest.raises(BadInput, match=cause):
        gathered(files=["app"])


@pytest.mark.parametrize("name", ["app.tar", "./app.tar", "dist/app.tar", "/workloads/own/app.tar"])
def test_an_archive_among_the_files_is_unpacked(gathered, tmp_path, name):
    (tmp_path / "dist").mkdir()
    (tmp_path / "run").touch(0o700)
    process.run(["tar", "-cf", "dist/app.tar", "run"], cwd=tmp_path)
    parts = gathered(files=["dist/app.tar"], unpack=[name])
    assert [(path.name, path.stat().st_mode & 0o777) for path in parts.files.iterdir()] == [("run", 0o755)]
    assert (gathered(files=["dist/app.tar"]).files / "app.tar").is_file()


@pytest.mark.parametrize(("name", "cause"), [("app.tar", "cannot be unpacked"), ("ap.tar", "no file ap.tar")])
def test_a_bad_archive_is_refused(gathered, tmp_path, name, cause):
    (tmp_path / "app.tar").write_text("no archive")
    with pytest.raises(BadInput, match=cause):
        gathered(files=["app.tar"], unpack=[name])


def test_a_pack_gets_the_quickest_compression_that_every_kernel_reads():
    def reading(*names):
        return {"BLK_DEV_LOOP": "y", "SQUASHFS": "y"} | {f"SQUASHFS_{name}": "y" for name in names}

    def chosen(configs):
        return compression_for(configs, [Workload("w", 1)])

    debian, rhel = reading("ZLIB", "LZ4", "LZO", "XZ", "ZSTD"), reading("ZLIB", "LZO", "XZ")
    assert chosen({"debian": debian}) == "lz4"
    assert chosen({"debian": debian, "rhel": rhel}) == "lzo"
    assert chosen({"debian": debian, "unknown": None}) == "gzip"
    assert chosen({"rhel": rhel, "talos": reading("XZ", "ZSTD")}) == "xz"
    with pytest.raises(BadInput, match="rhel reads lzo, gzip, xz; odd reads lz4"):
        chosen({"rhel": rhel, "odd": reading("LZ4")})
