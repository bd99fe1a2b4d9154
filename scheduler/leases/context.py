"""What the parts of one round of planning leases share."""

from collections.abc import Callable
from typing import NamedTuple

from scheduler.leases.cache import LeaseCache
from scheduler.leases.entries import Entries
from scheduler.leases.fitting import Fitter
from scheduler.leases.policy import LeaseOptions

# A lease whose room is booked may wait this long for the guests before it to go.
HANDOVER_SECONDS = 60.0


class Context(NamedTuple):
    now: float
    register: LeaseCache
    fitter: Fitter
    entries: Entries
    policy: LeaseOptions
    in_time: Callable[[], bool]
