"""What a report of instruction counts has to say of them, and what it must not lead with."""

from collections.abc import Iterator
from dataclasses import replace

from kmatrix.report.answers import Answer, Results
from kmatrix.report.questions import Pair
from kmatrix.report.samples import Samples, active, first_name
from kmatrix.report.wording import listed


def notice(samples: Samples) -> Iterator[str]:
    if samples.clock == "instructions":
        yield (
            "These figures count instructions, not time. They show a patch's cost and never a mitigation's, "
            "since a mitigation adds few instructions and slow ones."
        )


def _may_switch_mitigations(pair: Pair, cpu: str, results: Results) -> bool:
    """Unless their boots show otherwise, any two variants may. A CSV has no such proof."""
    if first_name(pair.cell.variant) == first_name(pair.baseline.variant):
        return False
    verified = results.samples.verified()
    one, other = (verified.get((cpu, cell)) for cell in pair.weights)
    return not (one and other and one[0].states) or active(one[0]) != active(other[0])


def caveat(answer: Answer[Pair], results: Results) -> str:
    """A sentence to stand below the table of its pair, or none."""
    counts = results.samples.clock == "instructions"
    if counts and _may_switch_mitigations(answer.question, answer.measure.cpu, results):
        return "These counts are not what a mitigation costs."
    return ""


def without_mitigations(results: Results) -> tuple[Results, list[str]]:
    """The results that findings may be drawn from, and a sentence on the rest if there is any."""
    if results.samples.clock == "time":
        return results, []
    asked = dict.fromkeys((answer.question, answer.measure.cpu) for answer in results.judged)
    withheld = dict.fromkeys(key for key in asked if _may_switch_mitigations(*key, results))
    if not withheld:
        return results, []

    def rest(answers: tuple[Answer[Pair], ...]) -> tuple[Answer[Pair], ...]:
        return tuple(answer for answer in answers if (answer.question, answer.measure.cpu) not in withheld)

    names = listed(variant for pair, _ in withheld for variant in (pair.baseline.variant, pair.cell.variant))
    sentence = (
        f"No finding compares the variants {names}, whose mitigations may differ. To learn what those cost, "
        "measure time on the real machine."
    )
    kept = replace(
        results,
        pairs=rest(results.pairs),
        comparisons=rest(results.comparisons),
        differences=rest(results.differences),
    )
    return kept, [sentence]
