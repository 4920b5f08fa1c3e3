import pytest

from kmatrix.formats.workloads import Workload
from kmatrix.host import process
from kmatrix.host.errors import BadInput
from kmatrix.packs import unscripted
from kmatrix.packs.prepare import check_can_mount, gather
from kmatrix.plan.workloads import WorkloadTable, workload_specs


@pytest.fixture
def gathered(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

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


def test_a_kernel_that_cannot_mount_the_pack_is_refused():
    config = {"BLK_DEV_LOOP": "m", "SQUASHFS": "y", "SQUASHFS_LZ4": "y"}
    check_can_mount(Workload("w", 1), "6.1", config)
    check_can_mount(Workload("w", 1, scratch=1), "6.1", None)
    with pytest.raises(BadInput, match=r"6\.1, which lacks CONFIG_EXT4_FS$"):
        check_can_mount(Workload("w", 1, scratch=1), "6.1", config)
