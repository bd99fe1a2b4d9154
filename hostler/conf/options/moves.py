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
        help="Seconds after which a live migration that has not converged is aborted.",
    ),
    Opt(
        "copy_timeout",
        types.SECONDS,
        default=7200.0,
        help="Seconds after which a cold move that is still copying its disks is given up.",
    ),
]
