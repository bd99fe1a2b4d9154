"""Options of the conductor."""

from oslo_config.cfg import Opt

from hostler.conf import types

DEFAULT = [
    Opt(
        "enable_new_services",
        types.BOOLEAN,
        default=True,
        help="If false, a new host joins disabled, and takes no server until it is enabled.",
    ),
    Opt(
        "instance_build_timeout",
        types.SECONDS,
        default=600.0,
        help="Seconds after which a build that makes no progress is put in ERROR.",
    ),
]

CONDUCTOR = [
    Opt(
        "cell_down_time",
        types.number(1, 3600),
        default=5.0,
        help="Seconds for which no conductor may reach a cell's broker before new servers go "
        "elsewhere.",
    ),
    Opt(
        "resend_interval",
        types.SECONDS,
        default=5.0,
        help="Seconds that a server may stand still before its next step is sent again.",
    ),
    Opt(
        "max_backlog",
        types.integer(1),
        default=20_000,
        help="Servers in BUILD, in the whole cloud, at which creates get 429. A project with "
        "under 1% of that many is still served, until there are twice as many. Servers that wait "
        "for their leases do not count.",
    ),
    Opt(
        "max_error_servers",
        types.integer(1),
        default=10_000,
        help="Servers in ERROR at which a project's creates get 403. Under a quota of instances "
        "or cores it is lowered to twice that quota, but not below 50.",
    ),
]

QUOTA = [
    Opt(
        "instances",
        types.integer(-1),
        default=-1,
        help="The most servers in a project; -1 for no limit.",
    ),
    Opt(
        "cores", types.integer(-1), default=-1, help="The most vCPUs in a project; -1 for no limit."
    ),
    Opt(
        "ram",
        types.integer(-1),
        default=-1,
        help="The most MiB of memory in a project; -1 for no limit.",
    ),
    Opt(
        "server_groups",
        types.integer(-1),
        default=-1,
        help="The most server groups in a project; -1 for no limit.",
    ),
    Opt(
        "server_group_members",
        types.integer(-1),
        default=-1,
        help="The most servers in a group; -1 for no limit.",
    ),
    Opt(
        "metadata_items",
        types.integer(-1),
        default=128,
        help="The most metadata items on a server; -1 for no limit.",
    ),
    Opt(
        "key_pairs",
        types.integer(-1),
        default=100,
        help="The most key pairs of a user; -1 for no limit.",
    ),
]
