import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kmatrix.agent.workloads.output import Output
from kmatrix.formats.encoding import codec
from kmatrix.formats.workloads import Declared, Metric, Result, Steps, Workload


def result(*chunks, **fields):
    output = Output(Workload("w", 1, **fields))
    output.counting = True
    for chunk in chunks:
        output.feed(chunk)
    output.end_step()
    output.end_run()
    return output.result("")


def test_tagged_lines_become_metrics_however_they_arrive():
    text = (
        "hello\r\n@metric a 1.5 µs lower\r\n@metric a 2e3\n@series a 7\n@note k two words\n@digest x".encode()
    )
    whole = result(text)
    assert whole.metrics == (Metric("a", "µs", "lower", (1.5, 2000.0), (7.0,)),)
    assert (whole.error, whole.notes, whole.output.strip()) == ("", {"k": "two words"}, "hello")
    assert whole.digest not in ("", result(text + b"y").digest)
    assert result(*(bytes([byte]) for byte in text)) == whole


def test_a_pattern_takes_a_value_from_each_line_that_it_matches():
    metrics = {"tps": Declared("1/s", "higher", r"^tps = ([\d.]+)")}
    found = result(b"tps = 12.5 (good)\nold tps = 1\ntps = 13\n", metrics=metrics)
    assert found.metrics[0].values == (12.5, 13.0)


def test_metrics_that_were_not_picked_are_dropped():
    found = result(
        b"@metric a 1\n@metric b 2\n@metric c 3 s lower\n", metrics={"a": Declared("s", "lower")}, closed=True
    )
    assert ([metric.metric for metric in found.metrics], found.error) == (["a"], "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"@metric a nan", "not a number"),
        (b"@metric a 1,5", "not a number"),
        (b"@metric a 1\n@metric b 1", "NAME VALUE UNIT lower|higher"),
        (b"@metric a 1\n@metric wall 1 s lower", "reserved"),
        (b"nothing", "no value for a"),
    ],
)
def test_bad_output_is_an_error(text, message):
    assert message in result(text, metrics={"a": Declared("s", "lower")}).error


def test_long_output_keeps_both_ends():
    found = result(b"first\n", b"filler\n" * 100_000, b"last\n").output
    assert found.startswith("first\n")
    assert found.endswith("last\n")
    assert "characters left out" in found


@pytest.mark.parametrize("tail", [[], [1_000_000]])
def test_too_many_samples_are_averaged_and_keep_their_mean(tail):
    values = [i % 97 * (50 if i % 1000 == 0 else 1) for i in range(2**15)] + tail
    found = result("".join(f"@metric a {v} ns lower\n" for v in values).encode(), record_size=16384)
    assert len(codec.encode(found)) <= 16384
    assert statistics.fmean(found.metrics[0].values) == pytest.approx(statistics.fmean(values))
    assert "thinned" in found.notes


WORDS = st.sampled_from(
    [b"@metric ", b"@series ", b"@note ", b"@digest ", b"a ", b"1e308 ", b"s lower", b"\n"]
)


@given(st.lists(WORDS | st.binary(max_size=8) | st.just("\U0001f600".encode() * 3000), max_size=30))
def test_any_output_gives_a_result_that_fits_its_record(chunks):
    found = result(*chunks, record_size=16384)
    assert len(codec.encode(found)) <= 16384
    assert codec.decode(Result, codec.encode(found)) == found


def values(text, pattern, unit="ops/s"):
    found = result(text.encode(), metrics={"m": Declared(unit, "higher", pattern)})
    return found.error or list(found.metrics[0].values)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("900 ms", "1.1 s", (900, 1100)),
        ("2 ms", "900 µs", (2, 0.9)),
        ("1 GB/s", "500 MB/s", (1, 0.5)),
        ("1 MiB", "512 KiB", (1, 0.5)),
        ("1 MB/s", "8 Mbps", (1, 1)),
        ("1 ops/s", "2 ops/ms", (1, 2000)),
        ("1 GFLOPS", "500 MFLOPS", (1, 0.5)),
        ("5 requests/s", "6 req/sec", (5, 6)),
    ],
)
def test_a_metric_is_converted_to_its_first_unit(first, second, expected):
    assert result(f"@metric a {first} lower\n@metric a {second} lower".encode()).metrics[0].values == expected


@pytest.mark.parametrize("second", ["1 MB lower", "1 ms higher", "1 ms/op lower", "1 cycles lower"])
def test_any_other_change_of_unit_or_direction_fails(second):
    assert "its metric a" in result(f"@metric a 1 ms lower\n@metric a {second}".encode()).error
    assert (
        "its metric a" in result(f"@metric a {second}".encode(), metrics={"a": Declared("ms", "lower")}).error
    )


@pytest.mark.parametrize(
    ("line", "pattern", "unit", "value"),
    [
        ("total: 1,234,567 ops", r"total: ([\d.]+)", "ops/s", 1234567),
        ("total: 1,234,567.89 ops", r"([\d.]+) ops", "ops/s", 1234567.89),
        ("total: 1,234,567, good", r"total: ([\d.]+),", "ops/s", 1234567),
        ("total: 1'234 ops", r"total: ([\d.]+)", "ops/s", 1234),
        ("total: 1,234 ops", r"total: (\S+)", "ops/s", 1234),
        ("total: 1.5e+06 ops", r"total: ([\d.]+)", "ops/s", 1.5e6),
        ("total: 1.5e+06 ops", r"([\d.]+) ops", "ops/s", 1.5e6),
        ("total: 12.75", r"total: (\d+)", "ops/s", 12.75),
        ("total: 12.75.", r"total: ([\d.]+)", "ops/s", 12.75),
        ("total: 12.75", r"total.*(\d+)", "ops/s", 12.75),
        ("skew: -5 ms", r"([\d.]+) ms", "ms", -5),
        ("run-5 ms", r"([\d.]+) ms", "ms", 5),
        ("total: 1 234 567.5 ops", r"total: ([\d ]+)", "ops/s", 1234567.5),
        ("took 1 234 ms", r"took (.*) ms", "s", 1.234),
        ("total: 1 234 ops", r"total: (\d+) \d", "ops/s", 1),
        ("total: 1 234 ops", r"total: \d+ (\d+)", "ops/s", 234),
        ("total: 12 345 6789", r"total: (\d+)", "ops/s", 12),
        ("run 1 250 ms", r"(\d+) ms", "ms", 250),
        ("p99 105 ms", r"(\d+) ms", "ms", 105),
        ("8 512", r"^(\d+)", "ops/s", 8),
        ("SET,123,456", r"^SET,([\d.]+)", "ops/s", 123),
        ("123,456,789", r"^\d+,(\d+),", "ops/s", 456),
        ("12.5,13.25", r"^([\d.]+)", "ops/s", 12.5),
        ('"SET","81234.56","0.3"', r'"SET","([\d.]+)"', "ops/s", 81234.56),
        ("Latency 850.00us 1ms", r"Latency +([\d.]+)(\w+)", "ms", 0.85),
        ("Latency 1.20s 1ms", r"Latency +(\S+)", "ms", 1200),
        ("Latency 1.50m 1ms", r"Latency +([\d.]+)", "s", 90),
        ("Latency 850.00us 1ms", r"Latency +([\d.]+)", "ms", 0.85),
        ("lat (usec): avg=850", r"\((?P<unit>\w+)\): avg=(?P<value>\d+)", "ms", 0.85),
        ("lat (nsec): min=300, max=9000, avg=850.5, stdev=3", r"avg=([\d.]+)", "us", 0.8505),
        ("Transfer rate: 2500.00 [Kbytes/sec] received", r"rate: ([\d.]+)", "MB/s", 2.5),
        ("Bench.run thrpt 5 12.5 ± 0.1  ops/ms", r"([\d.]+) ±", "ops/s", 12500),
        ("read 3 file(s) in 120", r"in ([\d.]+)", "ms", 120),
        ("limit (s): 9, took 120 ms", r"took ([\d.]+)", "ms", 120),
        ("mean 12.5 min 10", r"mean ([\d.]+)", "ms", 12.5),
        ("Req/Sec 12.5k 1k", r"Req/Sec +([\d.]+)", "requests/s", 12500),
        ("IOPS=1.5M", r"IOPS=([\d.]+)", "kIOPS", 1500),
        ("Transfer/sec: 512.00KB", r"sec: +([\d.]+)([KMG]?)B", "MiB/s", 0.5),
        ("Transfer/sec: 1024.00B", r"sec: +([\d.]+)([KMG]?)B", "KiB/s", 1),
        ("copied, 1.2 GB/s", r"copied, ([\d.]+)", "MB/s", 1200),
        ("real\t1m2.500s", r"real\s+([\d.]+)", "s", 62.5),
        ("real\t1m 2.50s", r"([\d.]+)s", "s", 62.5),
        ("took 1 min 30 sec", r"took ([\d.]+)", "s", 90),
        ("bench: 250 ns/iter", r"bench: ([\d.]+)", "us/op", 0.25),
        ("took 1h2m", r"took ([\d.]+)", "s", 3720),
        ("took 2 min", r"took ([\d.]+)", "s", 120),
        ("1 avg, 2 min, 3 max", r"([\d.]+) min", "ms", 2),
        ("took...12.5 ms", r"([\d.]+) ms", "ms", 12.5),
        ("thread 3:45 ms", r":(\d+) ms", "ms", 45),
        ("read_4_250 ok", r"_(\d+) ok", "ops", 250),
        ("total 4_250", r"total (\d+)", "ops", 4250),
        ("BenchmarkSort-8 1000 123 ns/op", r"([\d.]+) ns", "us", 0.123),
        ("items_per_second=1.2M/s", r"=([\d.]+)", "items/s", 1.2e6),
        ("bytes_per_second=1.5Gi/s", r"=([\d.]+)", "MiB/s", 1536),
        ("faults # 1.2 K/sec", r"# ([\d.]+)", "faults/s", 1200),
        ("rate 1.5 M ops/s", r"rate ([\d.]+)", "ops/s", 1.5e6),
        ("rate 1.5 million", r"rate ([\d.]+)", "ops/s", 1.5e6),
        ("rate 12M", r"rate ([\d.]+)", "Mpixels/s", 12),
        ("rate 12M", r"rate ([\d.]+)", "Messages/s", 12e6),
        ("rate 900 kH/s", r"rate ([\d.]+)", "MH/s", 0.9),
        ("rate 2 Mfoo/s", r"rate ([\d.]+)", "foo/s", 2e6),
        ("rate 12 ops/ms", r"rate ([\d.]+)", "requests/s", 12000),
        ("rate 12 requests per second", r"rate ([\d.]+)", "ops/s", 12),
        ("rate 600 ops per minute", r"rate ([\d.]+)", "ops/s", 10),
        ("took 5 ms per request", r"took ([\d.]+)", "s", 0.005),
        ("rtt min/avg/max = 0.020/0.031/0.050 ms", r"= [\d.]+/([\d.]+)", "us", 31),
        ("run time (s): 10  latency: 250", r"latency: ([\d.]+)", "us", 250),
        ("Elapsed: 1:01:02", r"Elapsed: ([\d.]+)", "s", 3662),
        ("\x1b[1mrate\x1b[0m: \x1b[32m7\x1b[0m", r"^rate: (\d+)$", "ops/s", 7),
    ],
)
def test_a_number_is_read_whole_and_in_the_unit_that_was_printed(line, pattern, unit, value):
    assert values(line, pattern, unit) == [value]


@pytest.mark.parametrize(
    ("text", "pattern", "message"),
    [
        ("total: 12,5", r"total: ([\d.]+)", "'12,5', which is not a number"),
        ("total: 1.234,56", r"total: ([\d.]+)", "not a number"),
        ("total: 0,125", r"total: ([\d.]+)", "not a number"),
        ("total: 1 234", r"total: ([\d.]+)", "'1 234', which may be one number or several"),
        ("total=1 234,5 ops", r"([\d,]+) ops", "one number or several"),
        ("did 1 234 ops", r"did (\d+)", "one number or several"),
        ("did 1 024 ops", r"(\d+) ops", "one number or several"),
        ("total: 1.2.3", r"total: (\d+)", "not a number"),
        ("total: nan", r"total: (\S+)", "not a number"),
        ("total: 2.5s/op", r"total: ([\d.]+)", "gives it in s/op"),
        ("total: 5 ms", r"total: (\d+) (\w+)", "gives it in ms"),
        ("total: 5ms\ntotal: 900us", r"total: (\d+)", "comes in ms and in us"),
    ],
)
def test_a_number_with_no_one_meaning_fails(text, pattern, message):
    assert message in values(text, pattern)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("rate 100\rrate 250\rrate 300\r\n", [300]),
        ("rate 1000\rrate 99\n", [99]),
        ("rate 1000\b\b\b\b99\n", [99]),
        ("warming up, please wait\r\x1b[Krate 7\n", [7]),
        ("warming up, please wait\rrate 7\n", [7]),
        ("rate 5\r      \rrate 7\n", [7]),
        ("|ate 7\rr\n", [7]),
        ("rate 1\nbar\n\x1b[2Arate 2\nbar\n\x1b[2A\x1b[Jrate 3\nrate 4\n", [3, 4]),
    ],
)
def test_a_line_that_is_redrawn_counts_as_it_ends_up(text, expected):
    assert values(text, r"^rate (\d+) *$") == expected


def test_a_figure_counts_as_long_as_it_is_to_be_seen():
    # zstd -b does this when it ends on a pass that only compresses.
    text = "|-f: 10 MB/s, 40 MB/s\r/-f: 11 MB/s, 43 MB/s\r=-f: 12 MB/s \r 1#\n"
    assert values(text, r": (\d+) MB/s", "MB/s") == [12]
    assert values(text, r"MB/s, (\d+) MB/s", "MB/s") == [43]
    assert "no value" in values("so far 43 MB/s\rgave up here\n", r"(\d+) MB/s", "MB/s")


@pytest.mark.parametrize(
    "line",
    [b"working...@metric t 100", b"50%\r@metric t 100", b"@metric t 100\r60%", b"\x1b[2K@metric t 100"],
)
def test_no_tagged_line_is_lost_to_progress_text(line):
    assert result(b"@metric t 1 s lower\n" + line + b"\n").metrics[0].values == (1, 100)


def test_a_tagged_line_that_is_only_quoted_is_no_sample():
    found = result(b"+ echo @metric t 1 s lower\n@metric t 1 s lower\nsee @metric in the manual\n")
    assert (found.metrics[0].values, found.error) == ((1,), "")


def test_standard_error_does_not_break_a_line_of_standard_output():
    output = Output(Workload("w", 1))
    output.counting = True
    for stream, data in ((0, b"@metric t 1"), (1, b"5%\n"), (0, b"00 s lower\n")):
        output.feed(data, stream)
    assert output.result("").metrics[0].values == (100,)


def test_every_run_has_to_yield_the_declared_metrics():
    output = Output(Workload("w", 1, steps=Steps(repeat=2), metrics={"a": Declared("s", "lower")}))
    output.counting = True
    for text in (b"@metric a 1\n", b"error: already running\n"):
        output.feed(text)
        output.end_step()
        output.end_run()
    assert output.result("").error == "it printed no value for a in run 2"


def test_rates_that_are_averaged_to_fit_keep_their_stalls():
    rates = [1 if i % 10 == 0 else 100 for i in range(20_001)]
    found = result("".join(f"@metric a {v} ops/s higher\n" for v in rates).encode(), record_size=16384)
    assert "thinned" in found.notes
    assert statistics.harmonic_mean(found.metrics[0].values) == pytest.approx(statistics.harmonic_mean(rates))


def test_a_secret_parameter_stays_out_of_the_result():
    found = result(b"login with hunter2\n@note dsn u:hunter2\n", parameters={"db_password": "hunter2"})
    assert (found.output, found.notes) == ("login with ***\n", {"dsn": "u:***"})


@given(st.text("0123456789.,e-+: kmsB'\r\b\x1b[AJK\n", max_size=30), st.sampled_from(["ms", "MB/s", "x"]))
def test_any_text_gives_numbers_or_a_reason(text, unit):
    for pattern in (r"([\d.]*)", r"(\S+)", r"(\d+)?(\w*)"):
        assert values(text + "\n", pattern, unit)
