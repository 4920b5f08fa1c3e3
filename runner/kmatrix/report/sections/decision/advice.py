"""Whether more rounds are worth running, and how many."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence

from kmatrix.formats.text.words import counted
from kmatrix.report.analysis import decides
from kmatrix.report.answers import Answer, Results
from kmatrix.report.questions import Pair
from kmatrix.report.sections import figures
from kmatrix.report.wording import listed
from kmatrix.results.history import History

_ROUNDS_WORTH_ADDING = 100


def advice(answers: Sequence[Answer[Pair]], results: Results) -> str:
    """Where there are primary metrics, no other is worth a round."""
    samples = results.samples
    primary: list[Answer[object]] = [answer for answer in answers if results.is_primary(answer.measure)]
    awaited = _awaited(results) if samples.sequential and any(h.plan.until for h in samples.histories) else []
    deciding = awaited or primary or answers
    needs = [answer.more_rounds or math.inf for answer in deciding if answer.verdict == "unclear"]
    if not needs:
        if not any(answer.verdict == "unclear" for answer in answers):
            return ""
        if primary:
            return "The primary ones need no more rounds."
        if any(history.review and history.review.unsettled for history in samples.histories):
            return ""
        count = Counter(figures.verdict(answer, results) for answer in awaited)
        verdicts = listed(f"{number} {verdict}" for verdict, number in count.items())
        return f"Each workload is settled as a whole ({verdicts}). To wait for one metric, make it primary."
    if all(not isinstance(a.question, Pair) for a in deciding if a.verdict == "unclear"):
        those = "the unclear costs"
    elif primary:
        those = "the unclear primary ones"
    elif awaited:
        those = "the workloads as a whole"
    else:
        those = "that one" if len(needs) == 1 else "those"
    rounds = max(needs) if primary and max(needs) <= _ROUNDS_WORTH_ADDING else statistics.median_low(needs)
    if rounds > _ROUNDS_WORTH_ADDING:
        return f"More rounds alone would hardly settle {those}."
    share = f"{'' if rounds == max(needs) else 'half of '}{those}"
    if not any(answer.estimate.freedom for answer in deciding):
        text = f"Run {counted(int(rounds), 'more round')} to learn how much the figures vary"
    else:
        text = f"About {counted(int(rounds), 'more round')} would settle {share}"
    return f"{text}: {_how(samples.histories, int(rounds))}" if samples.histories else f"{text}."


def _how(histories: Sequence[History], rounds: int) -> str:
    if again := next(filter(None, (history.without_image for history in histories)), ""):
        return f"{again}."
    if histories[1:]:
        return f"kmatrix extend IMAGE --rounds {rounds}, for each image."
    return f"kmatrix extend {histories[0].image_argument} --rounds {rounds}"


def _awaited(results: Results) -> list[Answer[object]]:
    """What `until` waits for. The A/A control is not among it."""
    pairs = (a for a in (*results.pairs, *results.differences) if not results.is_control(a.question))
    parts = (a for a in results.costs if a.question.kind in ("part", "total") and a.verdict == "unclear")
    answers: list[Answer[object]] = [*pairs, *parts]
    return [answer for answer in answers if decides(results.samples, answer.measure)]
