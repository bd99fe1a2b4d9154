"""The order of a run, which keeps the cores busy and lets the workers end together."""

from pathlib import Path

_TESTS = Path(__file__).parents[1]
# These mostly wait, on other processes and on timers, and some take many seconds.
_WAITING = [_TESTS / name for name in ("chaos", "integration", "upgrades", "unit/hostler/rpc")]
# The end of the run is left to quick tests, which any worker that is free can take.
_SHARE_WITH_WAITING = 0.7


def in_running_order(items):
    """Groups and tests that wait are spread among the others, the largest groups first."""
    groups, waiting, quick = {}, {}, {}
    for item in items:
        if group := item.get_closest_marker("xdist_group"):
            groups.setdefault(group.args, []).append(item)
        else:
            waits = any(map(item.path.is_relative_to, _WAITING))
            (waiting if waits else quick).setdefault(item.path, []).append(item)
    slow = [*sorted(groups.values(), key=len, reverse=True), *waiting.values()]
    places = [(_SHARE_WITH_WAITING * n / len(slow), unit) for n, unit in enumerate(slow)]
    places += [(n / len(quick), unit) for n, unit in enumerate(quick.values())]
    return [item for _, unit in sorted(places, key=lambda place: place[0]) for item in unit]
