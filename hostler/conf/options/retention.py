"""How long things are kept."""

from oslo_config.cfg import Opt

from hostler.conf import types

SECONDS_PER_DAY = 86_400
_DAYS = types.number(0.001, 36_500)

RETENTION = [
    Opt(
        "purge_interval",
        types.SECONDS,
        default=60.0,
        help="Seconds between a conductor's rounds of purging.",
    ),
    Opt(
        "deleted_server_days",
        _DAYS,
        default=30.0,
        help="Days for which a deleted server is kept, with its history and explanation.",
    ),
    Opt(
        "event_days",
        _DAYS,
        default=90.0,
        help="Days for which a server's history is kept. Its latest action always stays.",
    ),
    Opt(
        "max_deleted_servers",
        types.integer(1),
        default=100_000,
        help="Deleted servers that are kept of one project, and likewise its closed leases and "
        "idempotency keys. The oldest go first.",
    ),
    Opt(
        "max_events",
        types.integer(1),
        default=1000,
        help="Events that are kept of one server. The oldest go first.",
    ),
    Opt(
        "dead_service_days",
        _DAYS,
        default=7.0,
        help="Days for which a silent conductor or scheduler, or an agent with no host, is kept.",
    ),
    Opt(
        "changes",
        types.integer(1),
        default=10_000,
        help="Revisions that the change feed keeps. A scheduler that is further behind reads the "
        "whole fleet again.",
    ),
    Opt(
        "tombstone_days",
        _DAYS,
        default=1.0,
        help="Days for which an agent remembers a guest that it destroyed. It drops a build that "
        "was sent more than half this long ago, by its own clock.",
    ),
]
