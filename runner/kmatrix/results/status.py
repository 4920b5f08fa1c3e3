"""What is done and what is left of a sweep."""

from typing import Any, Literal

from kmatrix.formats.text import secrets, words
from kmatrix.results import durations
from kmatrix.results.history import History

State = Literal["waiting", "running", "stopped", "complete"]


def state(history: History) -> State:
    if history.complete:
        return "complete"
    if history.running:
        return "running"
    return "waiting" if history.waiting else "stopped"


def as_json(history: History) -> dict[str, Any]:
    position, review, seconds = history.position, history.review, _seconds_left(history)
    reviewed = review and position.until_settled
    return {
        "state": state(history),
        "boots_done": position.finished,
        "boots_left": position.remaining,
        "seconds_left": None if seconds is None else round(seconds),
        "seconds_used": None if history.counts_instructions else round(position.seconds_used),
        "reason": _reason(history),
        "ended_by": position.progress.ended_by if position.ending else None,
        "settled": review.settled if review and reviewed else None,
        "unsettled": review.unsettled if review and reviewed else None,
    }


def rows(history: History) -> list[tuple[str, str]]:
    """Each a label and a text."""
    position, progress, found = history.position, history.position.progress, as_json(history)
    most = "at most " if position.until_settled or position.budget else ""
    lines = [("state", ": ".join(filter(None, [found["state"], found["reason"]]))), ("done", _done(history))]
    if boot := position.next_boot():
        seconds = found["seconds_left"]
        unknown = (
            "not known while instructions are counted" if history.counts_instructions else "not known yet"
        )
        time = f"the time is {unknown}" if seconds is None else f"about {words.duration(seconds)}"
        label = "now" if history.running and position.pending else "next"
        lines += [
            ("left", f"{most}{words.counted(position.remaining, 'boot')}, {time}"),
            (label, f"{history.plan.cells[boot[1]].name}, in round {boot[0] + 1} of {most}{progress.rounds}"),
        ]
    if found["settled"] or found["unsettled"]:
        lines.append(
            ("settled", f"{found['settled']} of {found['settled'] + found['unsettled']} comparisons")
        )
    if boot and position.budget:
        lines.append(("budget", words.duration(position.budget)))
    lines += [("host", progress.host)] * bool(progress.host)
    return lines + [("warning", secrets.masker(history.plan)(loss)) for loss in history.losses()]


def _done(history: History) -> str:
    position, text = history.position, words.counted(history.position.finished, "boot")
    finished = [recorded for recorded in history.recorded_boots if recorded.status != "failed"]
    if position.finished and not history.counts_instructions:
        text += f" in {words.duration(position.seconds_used)}"
    if unverified := sum(recorded.status == "unverified" for recorded in finished):
        text += f", {unverified} unverified"
    if failed := sum(any(part.result.error for part in recorded.measured) for recorded in finished):
        text += f", {failed} with a failed workload"
    return text


def _seconds_left(history: History) -> float | None:
    position = history.position
    if history.counts_instructions:
        return history.seconds_left
    if position.seconds_left is None and (known := durations.of_a_boot(history.plan.workloads)):
        return durations.of_a_sweep(known, len(history.plan.cells), position.progress.rounds, position.budget)
    return position.seconds_left


def _reason(history: History) -> str:
    match state(history):
        case "complete":
            return history.position.ending and f"it {history.position.ending}"
        case "stopped":
            unknown = "it was interrupted, or this is a copy of a sweep that runs elsewhere"
            return secrets.masker(history.plan)(history.stopped) or unknown
        case "waiting":
            return "start it to run the boots that are left"
    return ""
