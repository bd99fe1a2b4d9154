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
    Opt(
        "executor_thread_pool_size",
        types.integer(1, 10_000),
        default=256,
        help="How many messages each listener handles at once.",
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


RABBIT_GROUP = "oslo_messaging_rabbit"
REDIS_GROUP = "oslo_messaging_redis"


# The options of oslo.messaging that Hostler honours, under their usual names.
BROKER_TLS = [
    Opt(
        "ssl_ca_file",
        types.PATH,
        help="The authority that signed the broker's certificate. If unset, the system's.",
    ),
    Opt("ssl_cert_file", types.PATH, help="This client's certificate."),
    Opt("ssl_key_file", types.PATH, help="The key of this client's certificate."),
]

RABBIT = [
    Opt("ssl", types.BOOLEAN, default=False, help="Connect to RabbitMQ over TLS."),
    *BROKER_TLS,
    Opt(
        "rabbit_quorum_queue",
        types.BOOLEAN,
        help="Replicate the services' queues, so that any one node of a cluster may stop. If "
        "unset, it is on when transport_url names several nodes.",
    ),
    Opt(
        "heartbeat_timeout_threshold",
        types.integer(15, 3600),
        default=60,
        help="The heartbeat timeout, in seconds, after which a silent connection is replaced.",
    ),
]


USUAL_PORTS = {"conductor": 9774, "scheduler": 9775, "compute-agent": 9776}


def port_option(service: str) -> str:
    return f"{service.replace('-', '_')}_port"


METRICS = [
    Opt("enabled", types.BOOLEAN, default=True, help="Serve /metrics and /healthcheck."),
    Opt(
        "listen",
        types.ADDRESS,
        default="127.0.0.1",
        help="The address to serve them on. They need no password.",
    ),
    *(
        Opt(
            port_option(service),
            types.integer(0, 65535),
            help=f"The port of hostler-{service}; 0 for any that is free. If unset, {port}, or "
            "a free one if that is taken.",
        )
        for service, port in USUAL_PORTS.items()
    ),
]
