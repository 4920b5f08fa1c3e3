import tomllib

import pytest

from kmatrix.host.errors import BadInput
from kmatrix.plan.workloads import WorkloadTable, built_in, workload_specs


def spec(name, text="", folder=None, quick=False):
    tables = {name: WorkloadTable(**tomllib.loads(text))} if text else {}
    return workload_specs([name], tables, folder or built_in()["syscall"], quick)[0]


@pytest.mark.parametrize("quick", [False, True])
def test_built_in_workloads_have_their_metrics_and_quick_sizes_fit_a_small_guest(quick):
    least = {"syscall": 30, "http": 2, "source-tree": 3, "git": 1, "kernel-build": 1, "numpy": 5}
    least |= {"sklearn": 5, "pandas": 1, "xgboost": 4, "neural": 6, "simulation": 1}
    assert set(built_in()) == set(least)
    for name, count in least.items():
        found = spec(name, quick=quick)
        assert len(found.workload.metrics) >= count
        assert all("==" in requirement for requirement in found.table.python)
        assert not quick or found.workload.memory < 600e6


def test_the_matrix_outranks_the_manifest_and_quick_outranks_each():
    def sizes(text, quick):
        parameters = spec("pandas", text, quick=quick).workload.parameters
        return parameters["rows"], parameters["columns"]

    assert sizes("parameters.rows = 7", False) == ("7", "1000")
    assert sizes("parameters.rows = 7", True) == ("7", "500")
    assert sizes("parameters.rows = 7\nquick.rows = 3", True) == ("3", "500")


def test_needs_follow_the_parameters_and_the_storage():
    small, large = (spec("http", f"parameters.large_mb = {mb}").workload for mb in (10, 1010))
    assert large.memory - small.memory == pytest.approx(1e9)
    on_disk = spec("http", 'parameters.large_mb = 1010\nstorage = "disk"').workload
    assert (large.scratch, on_disk.memory) == (0, 150e6)
    assert on_disk.scratch > 1.1e9
    assert on_disk.scratch % 4096 == 0


def test_metrics_are_picked_by_name_or_pattern():
    workload = spec("syscall", 'metrics = ["poll_*", "getppid"]').workload
    assert list(workload.metrics) == ["getppid", "poll_10", "poll_500"]
    assert workload.closed


def test_a_command_under_a_built_in_name_inherits_nothing():
    own = spec("git", 'command = "true"')
    assert (own.table.debian, list(own.workload.metrics), own.workload.steps.setup) == ([], ["wall"], "")


def test_a_folder_works_as_a_built_in_does(tmp_path):
    home = tmp_path / "mein Büro"
    home.mkdir()
    manifest = (built_in()["http"] / "workload.toml").read_text()
    (home / "workload.toml").write_bytes(manifest.replace("\n", "\r\n").encode("utf-8-sig"))
    own = spec("copy", 'folder = "mein Büro"', tmp_path).workload
    assert own == spec("copy", 'like = "http"').workload
    (home / "workload.toml").write_text('comand = "true"')
    with pytest.raises(BadInput, match=r"workload\.toml: comand") as caught:
        spec("copy", 'folder = "mein Büro"', tmp_path)
    assert "command" in caught.value.hint


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("syscal", "", "Did you mean syscall"),
        ("syscal", "timeout = 5", "Did you mean syscall"),
        ("syscall", 'metrics = ["getpid"]', "Did you mean getppid"),
        ("syscall", "parameters.sample = 3", "Did you mean samples"),
        ("syscall", 'parameters.samples = "3"', "a value like 30"),
        ("syscall", 'cache = "cold"', 'storage = "disk"'),
        ("syscall", "timeout = 0", "timeout is 0"),
        ("syscall", "timeout = nan", "timeout is nan"),
        ("syscall", 'timeout = "30s"', "no unit"),
        ("syscall", 'timeout = "1 / 0"', "workload.syscall.timeout"),
        ("syscall", "memory_mb = \"open('x')\"", "neither a number nor a parameter"),
        ("syscall", 'files = ["missing"]', "missing does not exist"),
        ("syscall", 'python = ["--index-url=x"]', "not a package"),
        ("own", 'command = " "', "command is empty"),
        ("own", 'command = "a\\u0000"', "NUL"),
        ("own", 'command = "true"\nparameters.PATH = "x"', "lower-case"),
        ("own", 'command = "true"\nmetrics = ["rate"]', "Declare it"),
        ("own", 'command = "true"\nmetric.a = {unit = "s", better = "lower", pattern = "a"}', "one (group)"),
        ("own", 'command = "true"\nmetric.wall = {unit = "s", better = "lower"}', "wall time"),
        ("own", 'like = "pandsa"', "Did you mean pandas"),
        ("own", 'folder = ".."', "has no workload.toml"),
        ("../own", 'command = "true"', "cannot be a name"),
    ],
)
def test_a_mistake_is_named(name, text, message):
    with pytest.raises(BadInput) as caught:
        spec(name, text)
    assert message in f"{caught.value} {caught.value.hint}"


def test_a_table_that_is_not_listed_is_pointed_out(tmp_path, capsys):
    specs = workload_specs(["syscall"], {"own": WorkloadTable(command="true")}, tmp_path, False)
    assert [each.name for each in specs] == ["syscall"]
    assert "[workload.own] will not run" in capsys.readouterr().err


def test_a_command_under_a_built_in_name_is_warned_of(capsys):
    assert not spec("http", 'command = "true"').table.debian
    assert "replaces the built-in whole" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("keys", "told"),
    [
        ('keep = ["../x"]', "cannot hold"),
        ('keep = ["$HOME/x"]', "cannot hold"),
        ('keep = ["*.{log,txt}"]', "cannot hold"),
        ('keep = ["/"]', "cannot hold"),
        ('keep = ["/proc/interrupts"]', "is the kernel's"),
        ("keep_mb = 65", "keep_mb is 65"),
        ('profile_by = "getpid"', "no metric"),
    ],
)
def test_what_cannot_be_kept_or_profiled_by_is_refused(keys, told):
    with pytest.raises(BadInput, match=told):
        spec("syscall", keys)
