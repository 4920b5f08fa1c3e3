import statistics

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kmatrix.agent.workloads.output import Output
from kmatrix.formats import codec
from kmatrix.formats.workloads import Declared, Metric, Result, Workload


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


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.lists(WORDS | st.binary(max_size=8) | st.just("\U0001f600".encode() * 3000), max_size=30))
def test_any_output_gives_a_result_that_fits_its_record(chunks):
    found = result(*chunks, record_size=16384)
    assert len(codec.encode(found)) <= 16384
    assert codec.decode(Result, codec.encode(found)) == found
