"""How leases are queued and preempted."""

from oslo_config import types as oslo_types
from oslo_config.cfg import Opt

from hostler.conf import types

LEASES = [
    Opt(
        "backfill",
        types.BOOLEAN,
        default=True,
        help="Whether a lease may run ahead of the head of the queue, if it does not delay it.",
    ),
    Opt(
        "preemption",
        types.matching("suspend, requeue or off", "suspend|requeue|off"),
        default="suspend",
        help="What a reservation does to preemptible leases that are in its way: suspend, requeue "
        "or off. With suspend, a lease that cannot be suspended is shut down, and keeps its disks. "
        "With requeue, its guests and their disks are destroyed.",
    ),
    Opt(
        "suspend_rate",
        types.number(1, 1_000_000),
        default=200.0,
        help="MiB of guest memory that a host can save in a second.",
    ),
    Opt(
        "preemption_margin",
        types.number(0, 3600),
        default=2.0,
        help="Seconds before a reservation by which preempted guests are meant to be gone.",
    ),
    Opt(
        "project_weights",
        oslo_types.Dict(types.number(0.001, 1_000_000)),
        default={},
        help="Fair shares, as PROJECT:WEIGHT pairs with commas between them. A project is given "
        "by its name or id, and weighs 1 if it is not given.",
    ),
    Opt(
        "max_open",
        types.integer(1),
        default=50_000,
        help="Leases that wait or run, in the whole cloud, at which new ones get 429. A "
        "member's project gets 429 once it has as many as the cloud has room left for.",
    ),
    Opt(
        "max_waiting_servers",
        types.integer(1),
        default=100_000,
        help="Servers of one project that have yet to be built, at which its new leases get 429.",
    ),
    Opt(
        "max_days_ahead",
        types.number(0, 36_500),
        default=366.0,
        help="Days ahead within which a member's reservation must start.",
    ),
    Opt(
        "max_project_fraction",
        types.number(0, 1),
        default=0.5,
        help="The part of the fleet, and of each of its resources, that a member's project may "
        "reserve. It may always reserve as much as one host has.",
    ),
    Opt(
        "head_patience",
        types.SECONDS,
        default=3600.0,
        help="Seconds for which a head of the queue that has no start in sight keeps later leases "
        "off the hosts that it needs.",
    ),
    Opt(
        "overdue_after",
        types.SECONDS,
        default=86_400.0,
        help="Seconds after which a project's first lease in line goes first, whatever the shares.",
    ),
]
