"""Explains a refusal, by asking the filters that made it."""

from collections.abc import Mapping

import numpy as np

from hostler.model.decisions import Outlook, Reason, Refusal
from scheduler.demands import Demand
from scheduler.fleet import Fleet
from scheduler.rules import Filter, Request

OPENING = "No valid host was found."
LONGEST_MESSAGE = 255
_LONGEST_SENTENCE = 130


def explain(
    fleet: Fleet, filters: Mapping[str, Filter], request: Request, demand: Demand, placed: int
) -> Refusal:
    """Why `request` has no host, now that `placed` servers of its demand have taken theirs."""
    if not len(fleet):
        cause = Reason("no-hosts", 1, 0, Outlook.NOT_NOW)
        return _refusal(demand, placed, cause, "The cloud has 0 hosts.", {}, "No host has joined.")
    removed: dict[str, int] = {}
    left = np.ones(len(fleet), np.bool_)
    for name, rule in filters.items():
        if not rule.applies(request):
            continue
        passing = left & rule.passes(fleet.everyone, request)
        if count := int(np.count_nonzero(left) - np.count_nonzero(passing)):
            removed[name] = count
        if not passing.any():
            break
        left = passing
    else:
        raise ValueError("a host passes every filter, so a weigher's score is not finite")
    rows = np.flatnonzero(left)
    row = int(rows[rule.nearest(fleet.subset(rows), request)])
    cause = rule.reason(fleet.subset([row]), request)
    detail = (
        f"Hosts removed, of {len(fleet)}: {_tally(removed)}. Nearest miss: {fleet.names[row]}, "
        f"{cause.code}, need {cause.need}, supply {cause.supply} ({cause.outlook})."
    )
    return _refusal(demand, placed, cause, rule.sentence(cause, len(rows)), removed, detail)


def rule_failed(demand: Demand, error: Exception) -> Refusal:
    cause = Reason("rule-failed", "an answer", type(error).__name__, Outlook.NOT_NOW)
    sentence = "A placement rule failed; the scheduler's log has the error."
    return _refusal(demand, 0, cause, sentence, {}, f"{type(error).__name__}: {error}")


def _refusal(
    demand: Demand, placed: int, cause: Reason, sentence: str, removed: dict[str, int], detail: str
) -> Refusal:
    message = OPENING
    if placed:
        needed = f" ({demand.min_count} required)" if placed < demand.min_count else ""
        message += f" There is room for {placed} of {demand.count} servers{needed}."
    message += f" {_shorten(sentence, _LONGEST_SENTENCE)}"
    if demand.retry:
        message += " Last attempt: "
        message += _shorten(demand.retry.last_failure, LONGEST_MESSAGE - len(message))
        detail += f" Last attempt: {demand.retry.last_failure}"
    if earlier := dict(list(removed.items())[:-1]):
        others = f" Other hosts ruled out: {_tally(earlier)}."
        if len(message) + len(others) <= LONGEST_MESSAGE:
            message += others
    return Refusal(message=message, detail=detail, cause=cause, removed=removed)


def _tally(removed: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in removed.items())


def _shorten(text: str, most: int) -> str:
    """Cut from the middle, since an error's cause is as often at its end as at its start."""
    if len(text) <= most:
        return text
    head = (most - 3) // 2
    return f"{text[:head]}...{text[head + 3 - most :]}"
