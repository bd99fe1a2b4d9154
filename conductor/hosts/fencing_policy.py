"""Which silent host may be fenced, and when. No I/O and no clock."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from hostler.model.hosts import Fence, FenceState, FenceStatus

# Hosts that fail one after another are as suspect as hosts that fail together.
CALM_SECONDS = 3600.0
_LONGEST_PAUSE = 3600.0
_UNDER_WAY = (FenceState.FENCING, FenceState.FENCED)


class FencingPolicy(Struct, frozen=True, kw_only=True):
    delay: float
    max_hosts: int


def review(
    fences: Mapping[str, Fence],
    standings: Mapping[str, FenceStatus],
    any_host_is_up: bool,
    rules: FencingPolicy,
    now: float,
) -> dict[str, Fence]:
    """The rows as they should be now."""
    kept: dict[str, Fence] = {}
    suspects: dict[str, Fence] = {}
    for name, host in standings.items():
        fence = fences.get(name) or Fence(host=name, next_at=now + rules.delay)
        owes_evacuation = fence.state is FenceState.FENCED and host.forced_down
        if owes_evacuation or (fence.state in _UNDER_WAY and now < fence.next_at):
            kept[name] = fence
        elif not (host.heard or host.forced_down or host.disabled):
            suspects[name] = _as_suspect(fence, rules, now)
        elif fence.fenced_at is not None and now < fence.fenced_at + CALM_SECONDS:
            kept[name] = replace(fence, state=FenceState.EVACUATED)

    objection = None
    if (count := len(kept) + len(suspects)) > rules.max_hosts:
        objection = (
            f"{count} hosts are silent or newly fenced, "
            f"and [fencing] max_hosts allows {rules.max_hosts}."
        )
    elif not any_host_is_up:
        objection = "No host at all is up."
    for name, fence in suspects.items():
        why = "No conductor reaches its cell." if standings[name].cut_off else objection
        if why:
            fence = replace(fence, state=FenceState.WITHHELD, note=why)
        elif fence.state is FenceState.WITHHELD:  # it may be about to return with the others
            fence = replace(fence, state=FenceState.WAITING, next_at=now + rules.delay, note="")
        kept[name] = fence
    return kept


def is_due(fence: Fence, now: float) -> bool:
    return fence.state in (FenceState.WAITING, FenceState.FAILED) and fence.next_at <= now


def failed(fence: Fence, failure: str, rules: FencingPolicy, now: float) -> Fence:
    pause = min(_LONGEST_PAUSE, rules.delay * 2 ** min(fence.attempts - 1, 20))
    return replace(fence, state=FenceState.FAILED, next_at=now + pause, note=failure)


def _as_suspect(fence: Fence, rules: FencingPolicy, now: float) -> Fence:
    if fence.state in _UNDER_WAY:
        return failed(fence, "Its conductor gave no result.", rules, now)
    if fence.state is FenceState.EVACUATED:
        return Fence(host=fence.host, next_at=now + rules.delay)
    return fence
