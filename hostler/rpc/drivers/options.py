"""The oslo.messaging options that Hostler honours, under their usual names."""

from oslo_config import cfg

RABBIT_GROUP = "oslo_messaging_rabbit"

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
    cfg.StrOpt("ssl_ca_file", help="The authority that signed the broker's certificate."),
    cfg.StrOpt("ssl_cert_file", help="This client's certificate."),
    cfg.StrOpt("ssl_key_file", help="The key of this client's certificate."),
    cfg.BoolOpt(
        "rabbit_quorum_queue",
        default=False,
        help="Replicate the services' queues. It must be the same in every process.",
    ),
    cfg.IntOpt(
        "heartbeat_timeout_threshold",
        default=60,
        min=15,
        max=3600,
        help="The heartbeat timeout, in seconds, after which a silent connection is replaced.",
    ),
)
