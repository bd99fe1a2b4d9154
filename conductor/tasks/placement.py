"""Letting a request wait for a scheduler, where a client that only polls would miss a refusal."""

from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

from hostler.model.errors import Invalid

T = TypeVar("T")

PLACEMENT_SECONDS = 10  # after which the request is answered as accepted, and its task goes on
_FIRST_POLL_SECONDS, _MOST_POLL_SECONDS = 0.01, 0.25


def await_decision(look: Callable[[], T], is_decided: Callable[[T], bool], seconds: float) -> T:
    """What `look` last found. Any conductor may have it placed, so only rows can tell."""
    pause = _FIRST_POLL_SECONDS
    while not is_decided(found := look()) and seconds > 0:
        with suppress(TimeoutError):
            Future[None]().result(min(pause, seconds))
        seconds, pause = seconds - pause, min(2 * pause, _MOST_POLL_SECONDS)
    return found


def refusal(reason: str, server_id: str, for_admin: bool) -> Invalid:
    more = f" For each host's reason: hostler explain {server_id}" if for_admin else ""
    return Invalid(reason + more)
