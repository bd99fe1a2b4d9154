"""What the parts of one round of planning leases share."""

from collections.abc import Callable
from typing import NamedTuple

from scheduler.leases.cache import Register
from scheduler.leases.entries import Entries
from scheduler.leases.fitting import Fitter
from scheduler.leases.policy import Policy

# A lease whose room is booked may wait this long for the guests before it to go.
HANDOVER_SECONDS = 60.0


class Sitting(NamedTuple):
    now: float
    register: Register
    fitter: Fitter
    entries: Entries
    policy: Policy
    in_time: Callable[[], bool]
