"""Options of the port on which a service shows its metrics and its health."""

from oslo_config.cfg import Opt

from hostler.conf import types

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
