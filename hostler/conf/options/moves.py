"""How servers are moved."""

from oslo_config.cfg import Opt

from hostler.conf import types

DEFAULT = [
    Opt(
        "allow_resize_to_same_host",
        types.BOOLEAN,
        default=False,
        help="Whether a resize may leave a server on its host. One with pins or pages never stays.",
    ),
]

MOVES = [
    Opt(
        "live_migration_timeout",
        types.SECONDS,
        default=800.0,
        help="Seconds after which a live migration that makes no progress is aborted.",
    ),
    Opt(
        "copy_timeout",
        types.SECONDS,
        default=7200.0,
        help="Seconds after which a cold move whose copy makes no progress is given up.",
    ),
    Opt(
        "moves_at_once",
        types.integer(1, 1000),
        default=4,
        help="Moves that one drain or rebalance has in flight. A larger affinity group goes alone.",
    ),
    Opt(
        "drain_patience",
        types.SECONDS,
        default=900.0,
        help="Seconds that a drain waits for servers that are busy, while none of them changes.",
    ),
]
