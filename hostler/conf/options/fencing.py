"""Automatic recovery from a host that stays silent."""

from oslo_config.cfg import Opt

from hostler.conf import types

FENCING = [
    Opt(
        "command",
        types.matching("a program and its arguments", r".+"),
        secret=True,
        help="A program that powers a host off, and exits with 0 only once it is off. It is run "
        "without a shell, with the host's name as its last argument. Unset, no host is recovered "
        "automatically.",
    ),
    Opt(
        "delay",
        types.SECONDS,
        default=120.0,
        help="Seconds for which a host must stay down before it is fenced.",
    ),
    Opt(
        "timeout",
        types.number(0.001, 3600),
        default=60.0,
        help="Seconds after which the command is killed, and counts as failed.",
    ),
    Opt(
        "max_hosts",
        types.integer(1),
        default=2,
        help="If more hosts than this are silent or were fenced in the last hour, none is fenced.",
    ),
]
