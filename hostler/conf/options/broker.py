"""The oslo.messaging options that Hostler honours, under their usual names."""

from oslo_config import cfg

from hostler.conf import types

RABBIT_GROUP = "oslo_messaging_rabbit"
REDIS_GROUP = "oslo_messaging_redis"


def _tls_files() -> tuple[cfg.Opt, ...]:
    return (
        cfg.Opt(
            "ssl_ca_file",
            types.PATH,
            help="The authority that signed the broker's certificate. If unset, the system's.",
        ),
        cfg.Opt("ssl_cert_file", types.PATH, help="This client's certificate."),
        cfg.Opt("ssl_key_file", types.PATH, help="The key of this client's certificate."),
    )


DEFAULT: tuple[cfg.Opt, ...] = (
    cfg.IntOpt(
        "executor_thread_pool_size",
        default=256,
        min=1,
        max=10_000,
        help="How many messages each listener handles at once.",
    ),
)

RABBIT: tuple[cfg.Opt, ...] = (
    cfg.BoolOpt("ssl", default=False, help="Connect to RabbitMQ over TLS."),
    *_tls_files(),
    cfg.BoolOpt(
        "rabbit_quorum_queue",
        help="Replicate the services' queues, so that any one node of a cluster may stop. If "
        "unset, it is on when transport_url names several nodes.",
    ),
    cfg.IntOpt(
        "heartbeat_timeout_threshold",
        default=60,
        min=15,
        max=3600,
        help="The heartbeat timeout, in seconds, after which a silent connection is replaced.",
    ),
)

REDIS = _tls_files()
