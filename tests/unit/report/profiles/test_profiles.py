import itertools
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest

from kmatrix.formats.encoding.stacks import fold, unfold
from kmatrix.formats.journal import frame
from kmatrix.formats.records import Profiled
from kmatrix.plan.table import load_table
from kmatrix.report.profiles import show, symbols
from kmatrix.report.profiles.compare import compare
from kmatrix.report.read.inputs import load
from kmatrix.report.samples import CellName
from kmatrix.results.opening import open_journal
from tests.unit.report.made_up import report, run, sweep, warned, with_workload, words

EVIL = "<script>alert(1)</script>&"


def costs(on):
    """Nanoseconds in each stack for one operation of each part."""
    getppid = {
        ("entry", "sys_getppid"): 60,
        ("[user]",): 30,
        ("entry", "lookup.isra.0" if on else "lookup"): 10,
    }
    added = {("entry", "audit.constprop.0"): 12, ("entry", "audit.cold"): 3, ("__x86_indirect_thunk_rax",): 5}
    return {"getppid": getppid | (added if on else {}), "loop": {("entry", EVIL): 5000, ("[user]",): 5000}}


def profiled(path, costs=costs, samples=20_000, change=lambda record, number: record, seed=1, **more):
    """Each part runs for a fixed time on one of two CPUs, so every boot has as many samples."""
    rng, boots = np.random.default_rng(seed), []
    sweep(path, planned=with_workload(profile=True), change=boots.append, seed=seed, **more)
    with open_journal(path) as journal:
        records = [journal.plan, *(entry.record() for entry in journal.entries())]
    framed = [frame(records[0])]
    for number, boot in enumerate(boots):
        own, stacks, work = records[1 + 4 * number : 5 + 4 * number], {}, {}
        for part, times in costs(boot.cell.choices["pti"]).items():
            counts = rng.multinomial(samples, np.array([*times.values()]) / sum(times.values())).tolist()
            stacks |= {(part, *stack): n for stack, n in zip(times, counts, strict=True) if n}
            stacks[part, "[idle]"] = samples
            work[part] = samples * 1000 / sum(times.values())
        seconds = dict.fromkeys(work, samples / 1e6)
        made = Profiled("syscall", "", "cpu-clock", 1000, 2, ("@work",), work, seconds, fold(stacks, 1 << 20))
        record = change(replace(made, token=own[0].token), number)
        framed += map(frame, filter(None, [*own, record]))
    path.write_bytes(b"".join(framed))
    return path


@pytest.fixture(scope="module")
def journal(tmp_path_factory):
    return profiled(tmp_path_factory.mktemp("profiles") / "journal.bin")


def test_functions_are_ranked_by_their_growth_for_the_same_work(journal):
    (profile,) = report(journal)["profiles"]
    names = ("kernel", "variant", "baseline_kernel", "baseline_variant", "workload")
    assert [profile[name] for name in names] == ["6.1", "on", "6.1", "off", "syscall"]
    audit, thunk, *rest = profile["symbols"]
    # 15 of 100 ns, in one of two parts.
    assert audit["symbol"] == "audit" and audit["interval"][0] < 0.075 < audit["interval"][1] < 0.077
    assert (thunk["mitigation"], thunk["clear"]) == ("retpoline", True)
    # The share of sys_getppid fell by a sixth, and its time stayed.
    assert {s["symbol"]: s["clear"] for s in rest} == dict.fromkeys(("sys_getppid", "lookup", EVIL), False)
    assert [s["change"] for s in rest] == sorted((s["change"] for s in rest), reverse=True)
    assert profile["busy"]["change"] == profile["elapsed"] == pytest.approx(0.1)
    assert profile["in_kernel"]["change"] == pytest.approx(sum(s["change"] for s in profile["symbols"]))
    assert (profile["idle"], profile["in_user_space"]["baseline"]) == (0.5, pytest.approx(0.4, abs=0.01))


def test_the_options_that_narrow_a_report_narrow_its_profiles(journal):
    (profile,) = report(journal, "--metrics", "syscall/getppid")["profiles"]
    assert (profile["parts"], profile["symbols"][0]["change"]) == (
        ["getppid"],
        pytest.approx(0.15, abs=0.003),
    )
    (turned,) = report(journal, "--baseline", "on")["profiles"]
    assert (turned["variant"], turned["symbols"][-1]["symbol"]) == ("off", "audit")


def test_the_text_says_what_was_done_and_what_cannot_be_seen(journal):
    for text in (words(journal), words(journal, "--format", "markdown")):
        assert "audit" in text and "a retpoline" in text
        assert "scaled by the operations counted in each of 2 parts" in text
        assert "cannot see code that runs with interrupts off" in text
    lines = show.lines(compare(load([journal]), CellName("6.1", "on"), CellName("6.1", "off"), "syscall"), 1)
    assert lines[0].split()[::5] == ["audit", "grew"]


def test_the_page_draws_growth_in_red_and_shows_symbols_as_text(journal):
    page = run(journal, "--format", "html").out
    assert "<script" not in page
    drawing = page.partition('<figure class="flames">')[2]
    svg = ElementTree.fromstring(drawing[drawing.index("<svg") : drawing.index("</svg>") + 6])
    boxes = {box[0].text.partition(": ")[0]: box[1].attrib for box in svg}
    assert boxes.keys() >= {EVIL, "[user]"} and "[idle]" not in boxes
    assert boxes["audit"]["fill"] == "#ee6e58"
    assert float(boxes["audit"]["width"]) / float(boxes["all"]["width"]) == pytest.approx(7.5 / 110, rel=0.03)


@pytest.mark.parametrize("form", ["text", "json", "html"])
def test_a_public_report_names_no_function(journal, form):
    done = run(journal, "--public", "--all", "--format", form)
    assert done.status == 0 and "profiles" in done.out
    assert "audit" not in done.out and "no profile" not in done.out


def test_a_missing_or_damaged_profile_is_told_and_costs_no_figure(tmp_path):
    def spoil(record, number):
        faults = [{"error": "perf did not start"}, {"stacks": "AAAA"}, {"work": {"getppid": 0, "loop": 0}}]
        return replace(record, **faults[number]) if number < 3 else None if number == 3 else record

    found = report(profiled(tmp_path / "journal.bin", change=spoil))
    assert {(row["boots"], row["baseline_boots"]) for row in found["comparisons"]} == {(8, 8)}
    assert [(p["boots"], p["baseline_boots"], p["symbols"][0]["symbol"]) for p in found["profiles"]] == [
        (6, 6, "audit")
    ]
    for count, reason in (
        ("1 boot", "did not start"),
        ("2 boots", "damaged"),
        ("1 boot", "none is recorded"),
    ):
        assert warned(found, f"syscall has no profile on {count}", reason)


def test_cycles_are_never_compared_with_nanoseconds(tmp_path):
    def mixed(record, number):
        return replace(record, event="cycles", period=3000) if number > 2 else record

    (profile,) = report(profiled(tmp_path / "journal.bin", change=mixed))["profiles"]
    assert (profile["event"], profile["boots"] + profile["baseline_boots"], profile["idle"]) == (
        "cycles",
        13,
        None,
    )
    assert profile["busy"]["change"] == pytest.approx(0.1)


def test_samples_that_a_late_timer_skipped_change_nothing(tmp_path):
    def late(record, number):
        stacks = {stack: count // (1 + number % 3) for stack, count in unfold(record.stacks).items()}
        return replace(record, stacks=fold(stacks, 1 << 20))

    (profile,) = report(profiled(tmp_path / "journal.bin", change=late))["profiles"]
    assert profile["busy"]["interval"] == pytest.approx([0.1, 0.1], abs=0.001)


def test_passes_that_agree_stand_side_by_side(journal):
    found = report(journal)
    assert (found["profiles"][0]["timed"], found["warnings"]) == (pytest.approx(0.1, abs=0.002), [])
    assert "elapsed time +10.0% (+10.0% in the timed pass)" in words(journal)


def slowed(factors, by=("@work",)):
    """A `change` by which the profiled passes with PTI do less work, each by the next of the `factors`."""
    factors = itertools.cycle(factors)

    def change(record, number):
        factor = next(factors) if any("audit.cold" in stack for stack in unfold(record.stacks)) else 1
        return replace(record, by=by, work={part: work / factor for part, work in record.work.items()})

    return change


@pytest.mark.parametrize(
    ("factors", "rounds", "disagrees"),
    [
        ([2], 1, True),
        ([1.9, 2.1], 4, True),
        ([0.9], 4, True),
        # Sure, and too small to matter.
        ([1.03], 4, False),
        # Large, and as unsure as the functions' own intervals say.
        ([0.7, 3], 4, False),
    ],
)
def test_a_profiled_pass_that_costs_much_more_or_less_than_the_timed_one(
    tmp_path, factors, rounds, disagrees
):
    path = profiled(tmp_path / "journal.bin", change=slowed(factors), rounds=rounds)
    found = report(path)
    assert found["profiles"][0]["disagrees"] == warned(found, "disagrees", "syscall of 6.1/on") == disagrees
    assert ("do not trust the size" in words(path)) == disagrees


@pytest.mark.parametrize(
    ("by", "timed"), [(("getppid",), 0.2), (("getppid", "loop"), 1.2**0.5 - 1), (("wall",), None)]
)
def test_the_timed_pass_is_held_against_it_only_where_it_measured_the_same_work(tmp_path, by, timed):
    found = report(profiled(tmp_path / "journal.bin", change=slowed([2], by), rounds=3))
    assert found["profiles"][0]["timed"] == (timed and pytest.approx(timed, abs=0.005))
    assert warned(found, "disagrees") == bool(timed)


def test_one_round_gives_no_interval(tmp_path):
    (profile,) = report(profiled(tmp_path / "journal.bin", rounds=1))["profiles"]
    assert {(symbol["interval"], symbol["clear"]) for symbol in profile["symbols"]} == {(None, False)}


def test_equal_kernels_show_no_function_that_changed(tmp_path):
    """Most of the functions have a sample or none on a boot."""
    times = {(f"f{number}",): 1 / number for number in range(1, 150)}
    alarms = missed = total = 0
    for seed in range(20):
        path = profiled(tmp_path / f"{seed}.bin", lambda on: {"": times}, 300, seed=seed, rounds=3)
        found = compare(load([path]), CellName("6.1", "on"), CellName("6.1", "off"), "syscall").symbols
        alarms += any(shift.clear for shift in found)
        missed += sum(not shift.interval[0] <= 0 <= shift.interval[1] for shift in found)
        total += len(found)
    assert alarms <= 1 and missed < 0.05 * total


def test_the_table_of_symbols_names_only_known_mitigations():
    assert {meaning.mitigation for _, meaning in symbols.rows()} - {""} <= load_table().keys()
    assert symbols.meaning("__x86_indirect_its_thunk_rax").mitigation == "its"
    assert symbols.meaning("vfs_read") == ("", "")
