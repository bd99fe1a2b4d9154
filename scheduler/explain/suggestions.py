"""Whether a refused demand could ever fit, and the smallest change with which it fits now."""

import logging
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

from msgspec.structs import replace

from hostler.model.decisions import BookingConflict, Outlook, Suggestion
from hostler.model.errors import Invalid
from hostler.model.specs import needs_of
from hostler.model.times import spell_duration
from hostler.model.topology import KIB_PER_MB
from scheduler.explain.refusals import Diagnosis
from scheduler.placement.planner import Planner
from scheduler.placement.request_specs import RequestSpec

Variation = tuple[Suggestion, RequestSpec | None]  # no demand if the change makes it contradictory

_MOST_CELLS = 8
_MOST_SPECS_DROPPED = 16
_MEMORY_STEP_MB = 256


class Size(NamedTuple):
    """A size that can be turned down, from its present `steps` to `least`."""

    steps: int
    least: int
    at: Callable[[int], RequestSpec | None]
    suggestion: Callable[[int], Suggestion]


def of_settings(req_spec: RequestSpec, page_sizes: Collection[int]) -> Iterator[Variation]:
    """Changes that leave the server its size. `page_sizes` are the fleet's huge ones, in KiB."""
    specs, numa = req_spec.spec.flavor.extra_specs, req_spec.spec.needs.numa
    values: list[tuple[str, str | None]] = []
    if numa and "hw:mem_page_size" in specs:
        values += [("hw:mem_page_size", _page_size(size)) for size in sorted(page_sizes)]
    if "hw:emulator_threads_policy" in specs:
        values.append(("hw:emulator_threads_policy", "share"))
    if "hw:cpu_thread_policy" in specs:
        values.append(("hw:cpu_thread_policy", "prefer"))
    if numa:
        counts = sorted(range(1, _MOST_CELLS + 1), key=lambda n: abs(n - len(numa.cells)))
        values += [("hw:numa_nodes", str(count)) for count in counts[1:]]
    if numa and "hw:mem_page_size" in specs:
        values.append(("hw:mem_page_size", "small"))
    others = [key for key in sorted(specs) if not key.startswith("hw:")][:_MOST_SPECS_DROPPED]
    values += [(key, None) for key in (*others, "hw:numa_nodes", "hw:cpu_policy")]
    for key, value in values:
        if specs.get(key) != value:
            changed = {k: v for k, v in (specs | {key: value}).items() if v is not None}
            phrase = f"without {key}" if value is None else f"with {key}={value}"
            yield Suggestion(key, value, phrase), _with_flavor(req_spec, extra_specs=changed)


def _sizes(req_spec: RequestSpec) -> Iterator[Size]:
    flavor, image, numa = req_spec.spec.flavor, req_spec.spec.image, req_spec.spec.needs.numa
    cells = len(numa.cells) if numa else 1
    page_mb = numa.pages // KIB_PER_MB if numa and isinstance(numa.pages, int) else 0
    yield Size(
        req_spec.count,
        1,
        lambda count: replace(req_spec, count=count, min_count=count),
        lambda count: Suggestion("count", str(count), f"with a count of {count}"),
    )
    for field, step, least, unit in (
        ("vcpus", cells, 1, "vCPUs"),
        ("memory_mb", cells * max(_MEMORY_STEP_MB, page_mb), image.min_memory_mb, "MiB of memory"),
        ("root_gb", 1, image.least_disk_gb, "GiB of root disk"),
    ):
        yield _flavor_size(req_spec, field, getattr(flavor, field), step, least, unit)


def of_promises(req_spec: RequestSpec) -> Iterator[Variation]:
    """Changes that give up something about where the server was to be."""
    spec, hints = req_spec.spec, req_spec.spec.hints
    for name, phrase, loosened in (
        ("different_host", "without the different_host hint", replace(hints, different_host=())),
        ("same_host", "without the same_host hint", replace(hints, same_host=())),
        ("host", "on another host than the one requested", replace(hints, host=None)),
    ):
        if loosened != hints:
            avoided = req_spec.different_hosts if loosened.different_host else ()
            changed = replace(req_spec, spec=replace(spec, hints=loosened), different_hosts=avoided)
            yield Suggestion(name, None, phrase), changed
    if spec.availability_zone is not None:
        changed = replace(req_spec, spec=replace(spec, availability_zone=None))
        yield Suggestion("availability_zone", None, "in another zone"), changed
    if req_spec.group is not None and req_spec.group.policy.hard:
        yield Suggestion("group", None, "outside its group"), replace(req_spec, group=None)


def _flavor_size(
    req_spec: RequestSpec, field: str, size: int, step: int, least: int, unit: str
) -> Size:
    def suggestion(steps: int) -> Suggestion:
        amount = steps * step
        words = "1 vCPU" if (amount, field) == (1, "vcpus") else f"{amount} {unit}"
        return Suggestion(field, str(amount), f"with {words}")

    return Size(
        math.ceil(size / step),
        max(1, math.ceil(least / step)),
        lambda steps: _with_flavor(req_spec, **{field: steps * step}),
        suggestion,
    )


def _with_flavor(req_spec: RequestSpec, **changes: Any) -> RequestSpec | None:
    flavor = replace(req_spec.spec.flavor, **changes)
    try:
        needs = needs_of(flavor, req_spec.spec.image)
    except Invalid:
        return None
    return replace(req_spec, spec=replace(req_spec.spec, flavor=flavor, needs=needs))


def _page_size(size_kib: int) -> str:
    for unit, kib in (("GB", KIB_PER_MB * KIB_PER_MB), ("MB", KIB_PER_MB)):
        if size_kib % kib == 0:
            return f"{size_kib // kib}{unit}"
    return str(size_kib)


LOG = logging.getLogger(__name__)


def diagnose(
    planner: Planner,
    req_spec: RequestSpec,
    members: Mapping[str, int],
    in_time: Callable[[], bool],
    may_change: Callable[[str], bool] = lambda setting: True,
    booking: BookingConflict | None = None,
) -> Diagnosis:
    """It claims nothing. No further change is tried once `in_time` says no."""
    if booking and booking.fits_for and may_change("duration"):
        most = spell_duration(booking.fits_for)
        shorter = Suggestion("duration", most, f"with a duration of at most {most}")
        return Diagnosis(Outlook.NOT_NOW, shorter, booking)
    try:
        # Servers past `min_count` need not fit beside the others.
        afresh = replace(req_spec, count=req_spec.min_count, retry=None, different_hosts=())
        could = not len(planner.fleet) or planner.vacant().would_fit(afresh, {})
        outlook = Outlook.NOT_NOW if could else Outlook.NEVER
        return Diagnosis(
            outlook, _suggest(planner, req_spec, members, in_time, may_change), booking
        )
    except Exception:
        LOG.debug("A rule failed in a trial", exc_info=True)  # the decision will meet it again
        return Diagnosis()


def _suggest(
    planner: Planner,
    req_spec: RequestSpec,
    members: Mapping[str, int],
    in_time: Callable[[], bool],
    may_change: Callable[[str], bool],
) -> Suggestion | None:
    def fits(changed: RequestSpec | None) -> bool:
        return changed is not None and in_time() and planner.would_fit(changed, members)

    for suggestion, changed in of_settings(req_spec, planner.fleet.cells.page_sizes()):
        if may_change(suggestion.setting) and fits(changed):
            return suggestion
    # Of the sizes that can be cut, the one that loses the smallest part.
    cuts = []
    for size in _sizes(req_spec):
        if may_change(size.suggestion(1).setting) and (steps := _most_that_fits(size, fits)):
            cuts.append((steps / size.steps, size.suggestion(steps)))
    if cuts:
        return max(cuts, key=lambda cut: cut[0])[1]
    for suggestion, changed in of_promises(req_spec):
        if may_change(suggestion.setting) and fits(changed):
            return suggestion
    return None


def _most_that_fits(size: Size, fits: Callable[[RequestSpec | None], bool]) -> int:
    """A bisection that returns only a setting that it has tried, or 0."""
    if size.steps <= size.least or not fits(size.at(size.least)):
        return 0
    fitting, too_many = size.least, size.steps
    while too_many - fitting > 1:
        middle = (fitting + too_many) // 2
        fitting, too_many = (middle, too_many) if fits(size.at(middle)) else (fitting, middle)
    return fitting
