"""Programs among a workload's files, against the real initramfs and a real pack."""

import pytest

from kmatrix.host import process
from kmatrix.host.errors import BadInput
from kmatrix.initramfs.debian import debian_rootfs
from kmatrix.initramfs.programs import check_programs
from kmatrix.packs.prepare import gather
from kmatrix.plan.workloads import WorkloadTable, workload_specs


@pytest.fixture(scope="module")
def rootfs():
    return debian_rootfs()


@pytest.fixture
def check(tmp_path, rootfs, capsys):
    def check(command, *files, **keys):
        """What it says, as an error or a warning."""
        table = WorkloadTable(command=command, files=list(files), **keys)
        parts = gather(workload_specs(["w"], {"w": table}, tmp_path, False)[0])
        capsys.readouterr()
        try:
            check_programs(parts, rootfs)
        except BadInput as error:
            return f"error: {error}. {error.hint}"
        return capsys.readouterr().err

    return check


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def compile_c(path, source, *options):
    path.parent.mkdir(exist_ok=True)
    process.run(["gcc", "-o", path, "-xc", "-", "-xnone", *options], feed=source.encode(), cwd=path.parent)


def test_a_missing_library_is_refused_with_its_package(check, tmp_path):
    compile_c(tmp_path / "bench", "int main() {}", "-Wl,--no-as-needed", "-l:libstdc++.so.6")
    said = check("bench", "bench")
    assert said.startswith("error: workload.w: bench cannot start in a sweep: its library libstdc++.so.6 is")
    assert 'Add "libstdc++6" to debian' in said
    assert check("bench", "bench", debian=["libstdc++6"]) == ""


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("#!/bin/sh", ""),
        ("#! /usr/bin/env -S python3 -u", ""),
        ("#!/bin/bash -e", 'its interpreter /bin/bash is missing. Add "bash"'),
        ("#!/usr/bin/env node", 'its interpreter node is missing. Add "nodejs"'),
        ("#!/opt/own/bin/no-such-one", "Add the package that holds /opt/own/bin/no-such-one"),
        ("#!/bin/sh\r", "ends in a carriage return"),
    ],
)
def test_a_script_needs_its_interpreter(check, tmp_path, line, said):
    script(tmp_path / "run", f"{line}\n")
    answer = check("run", "run")
    assert said in answer and answer.startswith("error") == bool(said)


def test_only_what_is_started_is_refused(check, tmp_path):
    script(tmp_path / "app/test", "#!/usr/bin/perl\n")
    script(tmp_path / "run", '#!/bin/bash\n"$KMATRIX_FILES"/app/test\n')
    assert check("test -d app", "app").startswith("warning: workload.w: app/test cannot start")
    assert check('sh "$KMATRIX_FILES/run"', "run").startswith("warning: workload.w: run cannot start")
    assert check("sh -c run", "run").startswith("error: workload.w: run cannot start")
    assert check('sh "$KMATRIX_FILES/run"', "run", "app").startswith("error: workload.w: app/test cannot")


def test_its_own_libraries_count_where_the_loader_looks(check, tmp_path):
    def library(version):
        (tmp_path / "map").write_text(version + " { global: f; };")
        options = ("-shared", "-Wl,-soname,libown.so.1", f"-Wl,--version-script={tmp_path}/map")
        compile_c(tmp_path / "lib/libown.so.1", "void f() {}", *options)

    library("OWN_2")
    main = "void f(); int main() { f(); }", "lib/libown.so.1"
    compile_c(tmp_path / "plain", *main)
    compile_c(tmp_path / "seeking", *main, "-Wl,-rpath,$ORIGIN/lib")
    assert check("seeking", "seeking", "lib") == ""
    assert "Set LD_LIBRARY_PATH=/workloads/w/lib" in check("plain", "plain", "lib")
    assert check("LD_LIBRARY_PATH=$KMATRIX_FILES/lib plain", "plain", "lib") == ""
    library("OWN_1")
    assert "it needs a newer libown.so.1, with OWN_2" in check("seeking", "seeking", "lib")


def test_a_program_for_another_system_is_refused(check, tmp_path):
    compile_c(tmp_path / "musl", "int main() {}", "-Wl,--dynamic-linker=/lib/ld-musl-x86_64.so.1")
    assert 'its loader /lib/ld-musl-x86_64.so.1 is missing. Add "musl"' in check("musl", "musl")
    data = bytearray((tmp_path / "musl").read_bytes())
    data[18] = 183  # AArch64
    (tmp_path / "musl").write_bytes(data)
    assert "not built for x86-64" in check("musl", "musl")


def test_a_link_to_what_only_this_machine_has_gets_a_warning(check, tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "data").touch()
    (tmp_path / "app/shell").symlink_to("/bin/sh")
    assert check("true", "app") == ""
    (tmp_path / "app/data").symlink_to(tmp_path / "data")
    assert "the link app/data leads to" in check("true", "app")
