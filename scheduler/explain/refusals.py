"""Explains a refusal, by asking the filters that made it."""

from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from hostler.model.decisions import BookingConflict, Miss, Outlook, Reason, Refusal, Suggestion
from hostler.model.times import iso_time, spell_duration
from scheduler.fleet import Fleet
from scheduler.fleet.columns import Ints, Mask
from scheduler.placement.request_specs import RequestSpec
from scheduler.rules import Filter, Request

OPENING = "No valid host was found."
LONGEST_MESSAGE = 255
MOST_MISSES = 8
_MISSES_OF_THE_MAIN_CAUSE = 3
_MOST_REASONS_OF_A_RULE = 8
_LONGEST_SENTENCE = 170
_LONGEST_TEXT = 300
_LONGEST_NAME = 30


class Diagnosis(Struct, frozen=True):
    """What is worked out before a refusal's transaction, since it takes more plans."""

    outlook: Outlook = Outlook.NOT_NOW
    suggestion: Suggestion | None = None
    booking: BookingConflict | None = None


def explain(
    fleet: Fleet,
    filters: Mapping[str, Filter],
    request: Request,
    req_spec: RequestSpec,
    placed: int,
    diagnosis: Diagnosis,
) -> Refusal:
    """Why `request` has no host, now that `placed` servers of its demand have taken theirs."""
    if not len(fleet):
        cause = Reason("no-hosts", 1, 0, Outlook.NOT_NOW, "a host", "has 0 hosts")
        message = _message(req_spec, placed, "The cloud has 0 hosts.", None, {})
        detail = "No host has joined."
        return Refusal(message=message, detail=detail, cause=cause, outlook=cause.outlook, hosts=0)

    masks = {name: rule.passes(fleet.everyone, request) for name, rule in filters.items()}
    removed_rows = _removed_rows(masks, len(fleet))
    removed = {name: len(rows) for name, rows in removed_rows.items()}
    rows = _nearest_rows(fleet, filters, request, masks, removed_rows)
    misses = tuple(_miss(fleet, filters, request, masks, row) for row in rows)
    last_rule, left = list(removed.items())[-1]
    cause = misses[0].unmet[last_rule][0]
    which = "the one host left" if left == 1 else f"the nearest of the {left} hosts left"
    sentence = f"It needs {cause.wants}, and {which} {cause.has}."
    detail = _detail(len(fleet), removed, misses, req_spec, diagnosis.suggestion)
    if booking := diagnosis.booking:
        message = _booked_message(req_spec, cause, booking, diagnosis.suggestion)
        detail += f" {describe_booking(booking)}"
    else:
        message = _message(req_spec, placed, sentence, diagnosis.suggestion, removed)
    return Refusal(
        message=message,
        detail=detail,
        cause=cause,
        outlook=diagnosis.outlook,
        hosts=len(fleet),
        removed=removed,
        misses=misses,
        suggestion=diagnosis.suggestion,
        booking=booking,
    )


def describe_booking(booking: BookingConflict) -> str:
    """For admins."""
    kind = "Reservation" if booking.reserved else "The head of the queue, lease"
    return (
        f"{kind} {booking.name} ({booking.lease_id}) of project {booking.project_id} has booked "
        f"the room on {booking.host} from {iso_time(booking.starts_at)}."
    )


def rule_failed(fleet: Fleet, req_spec: RequestSpec, error: Exception) -> Refusal:
    kind = type(error).__name__
    sentence = "A placement rule failed; the scheduler's log has the error."
    return Refusal(
        message=_message(req_spec, 0, sentence, None, {}),
        detail=_shorten(f"{kind}: {error}", _LONGEST_TEXT),
        cause=Reason("rule-failed", "an answer", kind, Outlook.NOT_NOW, "an answer", "gave none"),
        outlook=Outlook.NOT_NOW,
        hosts=len(fleet),
    )


def planning_failed(hosts: int, cause: str) -> Refusal:
    """`cause` is a clause that begins with "planning it"."""
    return Refusal(
        message=f"{OPENING} It was given up, since {cause}.",
        detail="A placement rule may be at fault. The scheduler's log has more.",
        cause=Reason(
            "planning-failed", "an answer", "none", Outlook.NOT_NOW, "an answer", "gave none"
        ),
        outlook=Outlook.NOT_NOW,
        hosts=hosts,
    )


def group_unsettled(fleet: Fleet, req_spec: RequestSpec, moves: int) -> Refusal:
    wants, has = "its affinity group to stay where it is", f"{moves} of its moves may be reverted"
    return Refusal(
        message=_message(req_spec, 0, f"It needs {wants}, and {has}.", None, {}),
        detail="Confirm or revert the group's resizes and migrations.",
        cause=Reason("group-moving", 0, moves, Outlook.NOT_NOW, wants, has),
        outlook=Outlook.NOT_NOW,
        hosts=len(fleet),
    )


def _removed_rows(masks: Mapping[str, Mask], size: int) -> dict[str, Ints]:
    removed = {}
    left = np.ones(size, np.bool_)
    for name, mask in masks.items():
        if len(rows := np.flatnonzero(left & ~mask)):
            removed[name] = rows
        left &= mask
    if left.any():
        raise ValueError("a host passes every filter, so a weigher's score is not finite")
    return removed


def _nearest_rows(
    fleet: Fleet,
    filters: Mapping[str, Filter],
    request: Request,
    masks: Mapping[str, Mask],
    removed_rows: Mapping[str, Ints],
) -> list[int]:
    """A few of the hosts that lasted longest, and then the best that each other rule removed."""
    rules_passed = np.sum(list(masks.values()), axis=0)
    nearest: list[int] = []
    for name, rows in reversed(list(removed_rows.items())[-MOST_MISSES:]):
        shortfall = filters[name].shortfall(fleet.subset(rows), request)
        order = np.lexsort((shortfall, -rules_passed[rows]))
        nearest += rows[order[: 1 if nearest else _MISSES_OF_THE_MAIN_CAUSE]].tolist()
    return nearest[:MOST_MISSES]


def _miss(
    fleet: Fleet,
    filters: Mapping[str, Filter],
    request: Request,
    masks: Mapping[str, Mask],
    row: int,
) -> Miss:
    host = fleet.subset([row])
    unmet = {
        name: tuple(map(_bounded, rule.reasons(host, request)[:_MOST_REASONS_OF_A_RULE]))
        for name, rule in filters.items()
        if not masks[name][row]
    }
    return Miss(fleet.names[row], unmet)


def _bounded(reason: Reason) -> Reason:
    """As plain values of a bounded size, whatever a rule gave."""
    need, supply = (
        _shorten(figure, _LONGEST_TEXT) if isinstance(figure, str) else np.asarray(figure).item()
        for figure in (reason.need, reason.supply)
    )
    wants, has = _shorten(reason.wants, _LONGEST_TEXT), _shorten(reason.has, _LONGEST_TEXT)
    return Reason(reason.code, need, supply, Outlook(reason.outlook), wants, has)


def _message(
    req_spec: RequestSpec,
    placed: int,
    sentence: str,
    suggestion: Suggestion | None,
    removed: Mapping[str, int],
) -> str:
    message = OPENING
    if placed:
        needed = f" ({req_spec.min_count} required)" if placed < req_spec.min_count else ""
        message += f" There is room for {placed} of {req_spec.count} servers{needed}."
    message += f" {_shorten(sentence, _LONGEST_SENTENCE)}"
    if req_spec.retry:
        message += " Last attempt: "
        message += _shorten(req_spec.retry.last_failure, LONGEST_MESSAGE - len(message))
    earlier = dict(list(removed.items())[:-1])
    for more in (
        f" It would fit {suggestion.phrase}." if suggestion else "",
        f" Other hosts ruled out: {_tally(earlier)}." if earlier else "",
    ):
        if len(message) + len(more) <= LONGEST_MESSAGE:
            message += more
    return message


def _booked_message(
    req_spec: RequestSpec, cause: Reason, booking: BookingConflict, suggestion: Suggestion | None
) -> str:
    """The need is cut to fit, so that the booking and the duration always stay."""
    if booking.project_id == req_spec.project_id:
        kind = "reservation" if booking.reserved else "queued lease"
        whom = f"{kind} {_shorten(booking.name, _LONGEST_NAME)} ({booking.lease_id})"
    else:
        whom = "a reservation" if booking.reserved else "a lease that waits in line"
    rest = f", and that room is booked from {iso_time(booking.starts_at)} for {whom}."
    if suggestion and suggestion.setting == "duration":
        rest += f" It would fit {suggestion.phrase}."
    elif booking.fits_for:
        rest += f" It is free for only {spell_duration(booking.fits_for)}."
    opening = f"{OPENING} It needs "
    return opening + _shorten(cause.wants, LONGEST_MESSAGE - len(opening + rest)) + rest


def _detail(
    size: int,
    removed: Mapping[str, int],
    misses: tuple[Miss, ...],
    req_spec: RequestSpec,
    suggestion: Suggestion | None,
) -> str:
    parts = [f"Hosts removed, of {size}: {_tally(removed)}."]
    by_need: dict[str, list[str]] = {}
    for miss in misses:
        reason = next(iter(miss.unmet.values()))[0]
        by_need.setdefault(reason.wants, []).append(f"{miss.host} {reason.has}")
    parts += [f"For {wants}: {'; '.join(answers)}." for wants, answers in by_need.items()]
    if suggestion:
        parts.append(f"It would fit {suggestion.phrase}.")
    if req_spec.retry:
        parts.append(f"Last attempt: {req_spec.retry.last_failure}")
    return " ".join(parts)


def _tally(removed: Mapping[str, int]) -> str:
    return ", ".join(f"{name} {count}" for name, count in removed.items())


def _shorten(text: str, most: int) -> str:
    """Cut from the middle, since an error's cause is as often at its end as at its start."""
    if len(text) <= most:
        return text
    head = (most - 3) // 2
    return f"{text[:head]}...{text[head + 3 - most :]}"
