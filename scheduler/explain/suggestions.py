"""Whether a refused demand could ever fit, and the smallest change with which it fits now."""

import logging
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from hostler.model.decisions import BookingConflict, Outlook, Suggestion
from hostler.model.times import spell_duration
from scheduler.explain import variations
from scheduler.explain.refusals import Suggestions
from scheduler.placement.planner import Planner
from scheduler.placement.request_specs import RequestSpec

LOG = logging.getLogger(__name__)


def advise(
    planner: Planner,
    demand: RequestSpec,
    members: Mapping[str, int],
    in_time: Callable[[], bool],
    may_change: Callable[[str], bool] = lambda setting: True,
    booking: BookingConflict | None = None,
) -> Suggestions:
    """It claims nothing. No further change is tried once `in_time` says no."""
    if booking and booking.fits_for and may_change("duration"):
        most = spell_duration(booking.fits_for)
        shorter = Suggestion("duration", most, f"with a duration of at most {most}")
        return Suggestions(Outlook.NOT_NOW, shorter, booking)
    try:
        # Servers past `min_count` need not fit beside the others.
        afresh = replace(demand, count=demand.min_count, retry=None, different_hosts=())
        could = not len(planner.fleet) or planner.vacant().would_fit(afresh, {})
        outlook = Outlook.NOT_NOW if could else Outlook.NEVER
        return Suggestions(
            outlook, _suggest(planner, demand, members, in_time, may_change), booking
        )
    except Exception:
        LOG.debug("A rule failed in a trial", exc_info=True)  # the decision will meet it again
        return Suggestions()


def _suggest(
    planner: Planner,
    demand: RequestSpec,
    members: Mapping[str, int],
    in_time: Callable[[], bool],
    may_change: Callable[[str], bool],
) -> Suggestion | None:
    def fits(changed: RequestSpec | None) -> bool:
        return changed is not None and in_time() and planner.would_fit(changed, members)

    for suggestion, changed in variations.of_settings(demand, planner.fleet.cells.page_sizes()):
        if may_change(suggestion.setting) and fits(changed):
            return suggestion
    # Of the sizes that can be cut, the one that loses the smallest part.
    cuts = []
    for dial in variations.dials(demand):
        if may_change(dial.suggestion(1).setting) and (steps := _most_that_fits(dial, fits)):
            cuts.append((steps / dial.steps, dial.suggestion(steps)))
    if cuts:
        return max(cuts, key=lambda cut: cut[0])[1]
    for suggestion, changed in variations.of_promises(demand):
        if may_change(suggestion.setting) and fits(changed):
            return suggestion
    return None


def _most_that_fits(dial: variations.Dial, fits: Callable[[RequestSpec | None], bool]) -> int:
    """A bisection that returns only a setting that it has tried, or 0."""
    if dial.steps <= dial.least or not fits(dial.at(dial.least)):
        return 0
    fitting, too_many = dial.least, dial.steps
    while too_many - fitting > 1:
        middle = (fitting + too_many) // 2
        fitting, too_many = (middle, too_many) if fits(dial.at(middle)) else (fitting, middle)
    return fitting
