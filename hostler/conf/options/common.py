"""Options that every service reads."""

import socket

from oslo_config.cfg import Opt

from hostler.conf import types

# An agent runs as a user of its own, and the hypervisor must reach its folder.
AGENT_STATE_PATH = "/var/lib/hostler-agent"

DEFAULT = [
    Opt(
        "transport_url",
        types.URL,
        secret=True,
        help="The broker: rabbit://, redis://, rediss://, redis+unix:// or file://. Required.",
    ),
    Opt(
        "host",
        types.HOST_NAME,
        default=socket.gethostname(),
        sample_default="",
        help="This process's name, by default the machine's. It names an agent's queue and a "
        "service, so keep it unique.",
    ),
    Opt(
        "state_path",
        types.PATH,
        default="/var/lib/hostler",
        help=f"The folder for this service's own files. An agent's default is {AGENT_STATE_PATH}.",
    ),
    Opt("report_interval", types.SECONDS, default=10.0, help="Seconds between heartbeats."),
    Opt(
        "service_down_time",
        types.SECONDS,
        default=60.0,
        help="Seconds without a heartbeat after which a service counts as down.",
    ),
    Opt(
        "rpc_response_timeout",
        types.SECONDS,
        default=10.0,
        help="Seconds to wait for the answer to a call.",
    ),
    Opt(
        "default_availability_zone",
        types.ZONE,
        default="nova",
        help="The zone of a host that names none.",
    ),
]

DATABASE = [
    Opt(
        "connection",
        types.URL,
        secret=True,
        help="The ledger, as an SQLAlchemy URL. Required by conductors and schedulers.",
    ),
]

WORKAROUNDS = [
    Opt(
        "disable_group_policy_check_upcall",
        types.BOOLEAN,
        default=False,
        help="Skip the agent's late check of hard group policies. Guests that differ from the "
        "ledger then go unnoticed.",
    ),
    Opt(
        "disable_group_policy_claims",
        types.BOOLEAN,
        default=False,
        help="Have the scheduler count only a group's active members. Races are then left to the "
        "late check.",
    ),
]
