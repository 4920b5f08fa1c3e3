"""Reports of a sweep whose clock counted instructions."""

import itertools
import json
import re
from dataclasses import replace

import pytest

from kmatrix.formats import counting
from kmatrix.formats.text import units
from tests.unit.report.made_up import HEADER, cell, factorial, only, report, run, sweep, words, yielding

KERNELS = [cell("default", "old"), cell("default", "new")]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "results"


def counted(boot):
    boot.facts = replace(boot.facts, cpu_model=counting.cpu_name("Haswell-v4"))


def both(*changes):
    return lambda boot: [change(boot) for change in changes]


def sixty_more(path, **more):
    def costs(cell):
        return {"getppid": 350.17 + 60 * (cell.kernel == "new"), "fork": 280123.5}

    return sweep(path, KERNELS, costs, **{"rounds": 3, "noise": 0, "change": counted} | more)


@pytest.mark.parametrize(
    ("unit", "wanted", "scale"),
    [
        ("ns", "instructions", 1),
        ("\N{MICRO SIGN}s", "thousand instructions", 1),
        ("msec", "million instructions", 1),
        ("seconds", "billion instructions", 1),
        ("min", "billion instructions", 60),
        ("ps", "instructions", 0.001),
        ("ns/op", "instructions/op", 1),
        ("MB/s", "MB/billion instructions", 1),
        ("requests per second", "requests/billion instructions", 1),
        ("ops/us", "ops/thousand instructions", 1),
        ("tpm", "transaction/billion instructions", 1 / 60),
        ("IOPS", "io/billion instructions", 1),
        ("Gbps", "Gbit/billion instructions", 1),
        ("/s", "1/billion instructions", 1),
        *((unit, unit, 1) for unit in ("", "B/op", "errors", "MiB", "%")),
    ],
)
def test_units(unit, wanted, scale):
    assert units.as_counted(unit) == (wanted, pytest.approx(scale))
    assert units.factor(unit, units.as_timed(wanted)) == pytest.approx(scale)


def test_counts_convert_among_themselves_and_never_to_times():
    assert units.factor("billion instructions", "million instructions") == 1000
    assert units.factor("instructions", "ns") is None


@pytest.mark.parametrize(("flags", "rounds"), [((), 3), (("--sequential",), 6), (("--public",), 3)])
def test_counts_without_any_noise_give_a_narrow_interval(path, flags, rounds):
    found = report(sixty_more(path, rounds=rounds), *flags)
    slowed = only(found["comparisons"], metric="getppid", verdict="slower", unit="instructions")
    low, high = slowed["interval"]
    assert found["measure"] == "instructions" and low < 410.17 / 350.17 < high < low + 0.001
    assert only(found["comparisons"], metric="fork")["verdict"] == "same"
    assert "last digit" not in str(found["warnings"])
    assert "takes 17% more instructions (350 to 410 instructions)" in found["findings"][1]
    assert run(path, *flags, "--fail-above=5").status == 1
    assert run(path, *flags, "--fail-above=20", "--fail-unclear").status == 0


def test_the_two_ends_of_a_narrow_interval_read_differently(path):
    finding = report(sixty_more(path, rounds=3))["findings"][1]
    low, high = map(float, re.search(r"likely ([\d.]+)% to ([\d.]+)%", finding).groups())
    assert 17 < low < high < 17.2


def test_a_tick_in_one_sample_hides_nothing(path):
    def values(boot):
        count = 350.17 + 60 * (boot.cell.kernel == "new")
        return [count] * 7 + [count * 1.02 ** (boot.round == 1 and boot.cell.kernel == "new")]

    (found,) = report(sixty_more(path, change=both(counted, yielding(values))))["comparisons"]
    assert found["verdict"] == "slower" and found["interval"][1] - found["interval"][0] < 0.01


@pytest.mark.parametrize(("unit", "better"), [("ms", "lower"), ("requests/s", "higher"), ("s/op", "lower")])
def test_the_statistics_are_those_of_times(path, tmp_path, unit, better):
    change = yielding(
        lambda b: [1000 * (3 + b.round % 2), 9000 + 2000 * (b.cell.kernel == "new")], unit, better
    )
    (counts,) = report(sixty_more(path, change=both(counted, change)))["comparisons"]
    timed = report(sixty_more(tmp_path / "timed", change=change))
    assert timed["measure"] == "time" and "instructions" in counts["unit"]
    assert [counts | {"unit": unit}] == timed["comparisons"]


@pytest.mark.parametrize("public", [(), ("--public",)])
@pytest.mark.parametrize("form", ["text", "markdown", "html", "json", "csv"])
def test_no_format_gives_a_count_as_a_time(path, form, public):
    text = words(sixty_more(path), "--all", "--format", form, *public)
    assert "instructions" in text and not re.search(r"\bns\b|% longer|less time", text)
    assert form == "csv" or "cost and never a mitigation" in text


def test_nor_does_a_plot(path, tmp_path):
    def with_series(boot):
        (metric, _) = boot.result.metrics
        boot.result = replace(boot.result, metrics=(replace(metric, series=metric.values),))

    assert run(sixty_more(path, change=both(counted, with_series)), "--plots", tmp_path / "plots").status == 0
    drawn = [file.read_text() for file in (tmp_path / "plots").glob("[be][op]*.svg")]
    assert len(drawn) == 2 and all("instructions (lower is better)" in text for text in drawn)


def test_a_csv_reads_back_as_counts(path, tmp_path):
    run(sixty_more(path, noise=0.001), "-o", tmp_path / "samples.csv")
    for inputs in ([tmp_path / "samples.csv"], [path, tmp_path / "samples.csv"]):
        found = report(*inputs)
        assert found["measure"] == "instructions" and found["comparisons"] == report(path)["comparisons"]


def test_a_column_of_that_name_with_other_words_means_nothing(path):
    path.write_text(f"{HEADER},measure\nh,1,k,a,w,m,ns,lower,5,latency\nh,1,k,b,w,m,ns,lower,6,mean\n")
    assert report(path)["measure"] == "time"


def test_a_mitigation_is_given_no_cost(path, tmp_path):
    run(factorial(path, change=counted), "-o", tmp_path / "samples.csv")
    for source in (path, tmp_path / "samples.csv"):
        found, text = report(source), words(source, "--all")
        assert not found["costs"] + found["changes"]
        assert only(found["comparisons"], kernel="6.1", variant="p1r0", metric="fork")["slowdown"] > 1.1
        assert not re.search(r"pti slows|slower than p0r0|To keep a variant|each mitigation costs", text)
        assert "6.12/p1r0 is faster than 6.1/p1r0" in text or "6.12/p1r1 is faster than 6.1/p1r1" in text
        assert "These counts are not what a mitigation costs" in text


def test_variants_alone_give_no_finding_unless_their_mitigations_are_the_same(path):
    findings = report(sweep(path, change=counted))["findings"]
    assert len(findings) == 2 and "No finding compares the variants off and on" in findings[1]
    cells = [cell("plain", pti=True), cell("tuned", pti=True)]
    sweep(path, cells, lambda cell: {"m": 100 + 20 * (cell.variant == "tuned")}, change=counted)
    assert "6.1/tuned is slower than plain" in report(path)["findings"][1]


@pytest.fixture
def inputs(tmp_path):
    """Of each kind: a journal, its CSV, and a folder with that."""
    found = {}
    for kind, change in (("instructions", counted), ("time", lambda boot: None)):
        journal, folder = sixty_more(tmp_path / f"{kind}.img", change=change, noise=0.001), tmp_path / kind
        folder.mkdir()
        run(journal, "-o", folder / "samples.csv")
        found[kind] = [journal, folder / "samples.csv", folder]
    return found


def test_counts_and_times_are_never_pooled(inputs):
    for counts, times in itertools.product(*inputs.values()):
        for pair in ((counts, times), (times, counts)):
            done = run(*pair)
            assert done.status == 2 and "--measure" in done.err and not done.out
            for kind, own in (("instructions", counts), ("time", times)):
                found = report(*pair, "--measure", kind)
                assert found["measure"] == kind and found["comparisons"] == report(own)["comparisons"]
    assert run(inputs["time"][0], "--measure=instructions").status == 2


def test_nor_within_one_csv(inputs, tmp_path):
    counts, times = (own[1].read_text() for own in inputs.values())
    timed_rows = "".join(times.splitlines(keepends=True)[1:])
    for text in (
        counts + timed_rows,
        counts + times,
        times + counts,
        counts.replace(",instructions,", ",ns,"),
    ):
        (tmp_path / "mixed.csv").write_text(text)
        assert run(tmp_path / "mixed.csv").status == 2


def test_a_sweep_that_went_on_on_hardware_opens_as_either(path):
    sixty_more(path, rounds=7, change=lambda boot: boot.round < 3 and counted(boot))
    assert run(path).status == 2
    for kind, unit, boots in (("instructions", "instructions", 3), ("time", "ns", 4)):
        found = report(path, "--measure", kind)
        assert only(found["comparisons"], metric="getppid", unit=unit)["boots"] == boots
        assert "requeue" not in json.dumps(found) and len(found["boots"]) == 14
