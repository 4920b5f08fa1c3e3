"""Each format as the real tool writes it. `make test-full` installs the tools."""

import csv
import http.server
import json
import os
import re
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest

from kmatrix.formats.encoding import codec
from kmatrix.formats.workloads import Result
from kmatrix.host import process, programs
from tests.unit.agent.workloads.tools.running import metrics, run

pytestmark = pytest.mark.slow


def kinds(found):
    return {name: (metric.unit, metric.better) for name, metric in found.items()}


def assert_agree(rounded, exact, within):
    assert kinds(rounded) == kinds(exact)
    for name, metric in rounded.items():
        assert metric.values == pytest.approx(exact[name].values, within), name


def wait_until(*command):
    deadline = time.monotonic() + 60
    while process.run(command, check=False).returncode:
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_hyperfine(tmp_path):
    tool = "hyperfine -r 3 -n nap 'sleep 0.02' 'sleep 0.01 # a, \"b\"'"
    raw = metrics(tmp_path, "hyperfine", f"{tool} --export-json j --export-csv c --style color > t", "j")
    results = json.loads((tmp_path / "j").read_text())["results"]
    assert kinds(raw) == dict.fromkeys(["nap", 'sleep 0.01 # a, "b"'], ("s", "lower"))
    assert [m.values for m in raw.values()] == [pytest.approx(result["times"]) for result in results]
    for file in "ct":
        means = {name: m.values for name, m in metrics(tmp_path, "hyperfine", f"cat {file}").items()}
        assert means == {r["command"]: pytest.approx([r["mean"]], abs=1e-4) for r in results}
    piped = metrics(tmp_path, "hyperfine", f"{tool} --export-json /dev/stdout")
    assert [len(m.values) for m in piped.values()] == [3, 3]


@pytest.mark.parametrize("file", ["j", "c", "t"])
def test_hyperfine_keeps_one_command_under_two_conditions_apart(tmp_path, file):
    tool = "hyperfine -N -r 2 -p 'rm -f a' -p 'touch a' ls ls --export-json j --export-csv c > t"
    assert list(metrics(tmp_path, "hyperfine", tool, file)) == ["ls (benchmark 1)", "ls (benchmark 2)"]


@pytest.mark.parametrize(
    ("options", "file", "error"),
    [
        ("-i --export-json j 2> /dev/null", "j", "reports that `exit 3` ended with status 3"),
        ("-i --export-csv c", "c", "Ignoring non-zero exit code"),
        ("-i", "", "Ignoring non-zero exit code"),
        ("| cat", "", "Command terminated"),
    ],
)
def test_hyperfine_fails(tmp_path, options, file, error):
    assert error in run(tmp_path, "hyperfine", f"hyperfine -r 2 'exit 3' {options}", file).error


BENCHMARKS = """
#include <benchmark/benchmark.h>
#include <unistd.h>
static void copy(benchmark::State& state) {
    for (auto _ : state) getppid();
    state.SetBytesProcessed(state.iterations() * 4096);
    state.SetItemsProcessed(state.iterations());
    state.SetComplexityN(state.range(0));
    state.counters["hits"] = 1500;
}
template <class A, class B> static void nap(benchmark::State& state) { for (auto _ : state) usleep(1000); }
static void broken(benchmark::State& state) { state.SkipWithError("no disk"); }
BENCHMARK(copy)->Arg(8)->Arg(64)->Complexity();
BENCHMARK_TEMPLATE(nap, int, long)->Unit(benchmark::kMillisecond)->Iterations(3);
BENCHMARK(broken);
BENCHMARK_MAIN();
"""


def test_google_benchmark(tmp_path):
    (tmp_path / "b.cc").write_text(BENCHMARKS)
    process.run(["g++", "b.cc", "-lbenchmark", "-o", "b"], cwd=tmp_path)
    tool = "./b --benchmark_min_time=0.002 --benchmark_repetitions=3 --benchmark_filter=-broken"
    nap = "nap<int, long>/iterations:3"
    for shown in ("format=console", "format=csv", "counters_tabular=true"):
        command = f"rm -f j; {tool} --benchmark_out=j --benchmark_{shown}"
        rounded = metrics(tmp_path, "google-benchmark", command)
        found = metrics(tmp_path, "google-benchmark", "cat j")
        # The table has three decimals of a millisecond for it.
        assert rounded.pop(f"{nap}.cpu_time").values == pytest.approx(
            found[f"{nap}.cpu_time"].values, abs=1000
        )
        assert_agree(rounded, {name: m for name, m in found.items() if name != f"{nap}.cpu_time"}, 0.01)
    rows = json.loads((tmp_path / "j").read_text())["benchmarks"]
    assert found[nap].values == pytest.approx([row["real_time"] * 1e6 for row in rows if row["name"] == nap])
    assert {name: kind for name, kind in kinds(found).items() if "64" not in name} == {
        **dict.fromkeys(["copy/8", "copy/8.cpu_time", nap, f"{nap}.cpu_time"], ("ns", "lower")),
        "copy/8.bytes_per_second": ("B/s", "higher"),
        "copy/8.items_per_second": ("items/s", "higher"),
    }
    keys = "metric.'copy/8.hits' = { unit = 'hits', better = 'higher' }"
    means = metrics(
        tmp_path, "google-benchmark", f"{tool} --benchmark_report_aggregates_only=true", keys=keys
    )
    assert means.pop("copy/8.hits").values == (1500,)
    assert {name: len(m.values) for name, m in means.items()} == dict.fromkeys(found, 1)
    for form in ("console", "csv", "json"):
        command = f"./b --benchmark_min_time=0.001 --benchmark_format={form}"
        assert "no disk" in run(tmp_path, "google-benchmark", command).error


GO = """
package b

import ("fmt"; "os"; "testing")

var kept []byte

func BenchmarkCopy(b *testing.B) {
	b.Run("size-64", func(b *testing.B) {
		b.SetBytes(64)
		for i := 0; i < b.N; i++ { kept = make([]byte, 64) }
		b.ReportMetric(7, "p99-ns")
		b.ReportMetric(9, "score")
	})
}
func BenchmarkTalks(b *testing.B) { fmt.Println("hello"); for i := 0; i < b.N; i++ { os.Getppid() } }
func BenchmarkBroken(b *testing.B) { b.Fatal("no disk") }
"""


def test_go(tmp_path):
    (tmp_path / "m").mkdir()
    (tmp_path / "m/go.mod").write_text("module b\n")
    (tmp_path / "m/b_test.go").write_text(GO)
    tool = "cd m; go test -vet=off -benchtime=500x -count=2 -bench='Copy|Talks'"
    for options in ("-cpu 1", "-cpu 3 -json", "-cpu 2 -v"):
        result = run(tmp_path, "go", f"{tool} -benchmem {options} | tee ../out")
        found = {metric.metric: metric for metric in result.metrics}
        assert {name[13:]: kind for name, kind in kinds(found).items() if "Copy" in name} == {
            "/size-64": ("ns/op", "lower"),
            "/size-64.MB/s": ("MB/s", "higher"),
            "/size-64.p99-ns": ("p99-ns", "lower"),
            "/size-64.B/op": ("B/op", "lower"),
            "/size-64.allocs/op": ("allocs/op", "lower"),
        }, result
        stored = codec.decode(Result, codec.encode(result)).metrics
        assert {m.metric for m in stored if m.control} == {
            f"Benchmark{name}.{unit}" for name in ("Copy/size-64", "Talks") for unit in ("B/op", "allocs/op")
        }
        assert "size-64.score" in result.notes["undeclared"]
        times = [*found["BenchmarkCopy/size-64"].values, *found["BenchmarkTalks"].values]
        assert times == list(map(float, re.findall(r"([\d.]+) ns/op", (tmp_path / "out").read_text())))
    assert {"BenchmarkTalks", "BenchmarkTalks-2"} < set(metrics(tmp_path, "go", f"{tool} -cpu 1,2"))
    for options in ("", "-json"):
        assert "go reports a failure" in run(tmp_path, "go", f"{tool} -bench=. {options} | cat").error
    assert "such as -bench=." in run(tmp_path, "go", f"{tool} -bench=none").error


def test_fio(tmp_path):
    tool = "fio --size=1m --name=mix --rw=randrw --name='two readers' --rw=read --numjobs=2"
    exact = metrics(tmp_path, "fio", f"{tool} --output-format=normal,json --output=out", "out")
    text = (tmp_path / "out").read_text()
    report, end = json.JSONDecoder().raw_decode(text, start := text.index("{\n"))
    mix, *readers = report["jobs"]
    assert {name[10:]: (m.unit, m.better, *m.values) for name, m in exact.items() if "write" in name} == {
        "iops": ("IOPS", "higher", pytest.approx(mix["write"]["iops"])),
        "bw": ("KiB/s", "higher", pytest.approx(mix["write"]["bw"], abs=1)),
        "lat_ns.mean": ("ns", "lower", pytest.approx(mix["write"]["lat_ns"]["mean"])),
        "clat_ns.p99": ("ns", "lower", mix["write"]["clat_ns"]["percentile"]["99.000000"]),
    }
    assert exact["two readers.read.iops"].values == pytest.approx([sum(r["read"]["iops"] for r in readers)])
    assert len(exact) == 12
    (tmp_path / "text").write_text(text[:start] + text[end:])
    rounded = metrics(tmp_path, "fio", "cat text")
    # The text has whole microseconds for a percentile.
    tails = [name for name in exact if "p99" in name]
    for name in tails:
        assert rounded.pop(name).values == pytest.approx(exact.pop(name).values, rel=0.02, abs=1000)
    assert_agree(rounded, exact, 0.02)
    assert "add --output-format=json" in run(tmp_path, "fio", f"{tool} --minimal").error
    twice = "for bs in 4k 8k; do fio --name=a --size=1m --bs=$bs --output-format=json; done"
    assert "a.read.iops (bs=8k group 0)" in metrics(tmp_path, "fio", twice)


@pytest.mark.parametrize("form", ["normal", "json"])
@pytest.mark.parametrize("options", ["", "--continue_on_error=all"])
def test_fio_fails(tmp_path, form, options):
    tool = f"fio --name=a --rw=write --size=1m --fallocate=none --output-format={form} {options}"
    error = run(tmp_path, "fio", f"trap '' XFSZ; ulimit -f 64; {tool} 2> /dev/null | cat").error
    assert error.startswith("fio reports") and re.search("err(or|=|ors : total=)", error)


class Pages(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        if self.path == "/drop":
            self.close_connection = True
            return
        time.sleep(0.01)
        self.wfile.write(b"HTTP/1.1 %d X\r\nContent-Length: 9960\r\n\r\n" % int(self.path[1:4]) + bytes(9960))


def test_wrk(tmp_path):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        tool = f"wrk -t1 -c1 -d1s --latency http://127.0.0.1:{server.server_port}"
        found = metrics(tmp_path, "wrk", f"{tool}/200")
        assert "Non-2xx or 3xx responses" in run(tmp_path, "wrk", f"{tool}/500").error
        assert "Socket errors" in run(tmp_path, "wrk", f"{tool}/drop").error
        server.shutdown()
    assert kinds(found) == {
        "Requests/sec": ("requests/s", "higher"),
        "Transfer/sec": ("MiB/s", "higher"),
        **{f"Latency{part}": ("ms", "lower") for part in ("", ".50%", ".75%", ".90%", ".99%")},
    }
    [rate], [transfer] = found["Requests/sec"].values, found["Transfer/sec"].values
    assert transfer * 2**20 == pytest.approx(rate * 10_000, 0.01)
    assert 10 <= found["Latency.50%"].values[0] < 1000


@pytest.fixture
def pgbench():
    """The command, for a server of its own."""
    tools = max(Path("/usr/lib/postgresql").glob("*/bin"))
    # PostgreSQL refuses to run as root.
    user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] * (os.geteuid() == 0)
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o777)
        process.run([*user, tools / "initdb", "--no-sync", "--auth=trust", "--username=u", "d"], cwd=folder)
        server = [*user, tools / "postgres", "-F", "-D", "d", "-k", folder, "-c", "listen_addresses="]
        with process.start(server, cwd=folder, stdout=subprocess.DEVNULL):
            wait_until(tools / "pg_isready", "-h", folder, "-U", "u")
            process.run([tools / "pgbench", "-h", folder, "-U", "u", "-i", "postgres"])
            yield f"PGHOST={folder} PGUSER=u PGDATABASE=postgres {tools}/pgbench"


def test_pgbench(tmp_path, pgbench):
    found = metrics(tmp_path, "pgbench", f"{pgbench} -t 50 -r -b select-only -b simple-update | tee out")
    assert kinds(found) == {"tps": ("transactions/s", "higher"), "latency average": ("ms", "lower")}
    [rate], [latency] = (metric.values for metric in found.values())
    assert f"\ntps = {rate:.6f} " in (tmp_path / "out").read_text()
    assert rate * latency == pytest.approx(1000, 0.05)
    both = metrics(tmp_path, "pgbench", f"{pgbench} -t 5 -S; {pgbench} -t 5 -N")
    assert len(both) == 4 and "tps (<builtin: select only>, 1 clients, simple)" in both

    (tmp_path / "clash").write_text("DO $$ BEGIN RAISE serialization_failure; END $$;")
    error = run(tmp_path, "pgbench", f"{pgbench} -t 50 -f clash -b select-only").error
    assert "number of failed transactions" in error
    (tmp_path / "abort").write_text("SELECT 1 / 0;")
    command = f"{pgbench} -t 500 -f abort -b select-only@9"
    assert "aborted" in run(tmp_path, "pgbench", f"{command} | cat").error
    assert " of 500 transactions" in run(tmp_path, "pgbench", f"{command} 2> /dev/null | cat").error


def test_redis_benchmark(tmp_path):
    # It is one program under several names, and the server's package would start a service.
    (tmp_path / "redis-server").symlink_to(programs.find("redis-check-rdb"))
    tool = "redis-benchmark -s socket -c 2 -n 2000"
    with process.start([tmp_path / "redis-server", "--port", "0", "--unixsocket", "socket"], cwd=tmp_path):
        wait_until("test", "-S", tmp_path / "socket")
        exact = metrics(tmp_path, "redis-benchmark", f"{tool} -t get,mset --csv > out", "out")
        full = metrics(tmp_path, "redis-benchmark", f"{tool} -t get,mset | tee full")
        short = metrics(tmp_path, "redis-benchmark", f"{tool} -t get,mset -q")
        sizes = metrics(tmp_path, "redis-benchmark", f"{tool} -t set; {tool} -t set -d 999")
        quoted = metrics(tmp_path, "redis-benchmark", f"{tool} --csv eval 'return \"a, b\"' 0")
        assert "unknown command" in run(tmp_path, "redis-benchmark", f"{tool} -t get; {tool} no | cat").error
    assert "Could not connect" in run(tmp_path, "redis-benchmark", f"{tool} -t get | cat").error
    assert {name: (*kind, *exact[name].values) for name, kind in kinds(exact).items()} == {
        f"{row['test']}.{key}": (
            *(("requests/s", "higher") if key == "rps" else ("ms", "lower")),
            float(value),
        )
        for row in csv.DictReader((tmp_path / "out").read_text().splitlines())
        for key, value in row.items()
        if key[:3] not in ("tes", "min", "max")
    }
    assert kinds(full) == kinds(exact)
    assert f"{full['GET.rps'].values[0]:.2f} requests per second" in (tmp_path / "full").read_text()
    assert set(short) == {name for name in exact if "rps" in name or "p50" in name}
    assert {"SET.rps (2 clients, 3 bytes)", "SET.rps (2 clients, 999 bytes)"} < set(sizes)
    assert 'eval return "a, b" 0.rps' in quoted
