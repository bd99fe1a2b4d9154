"""Networks, each declared by a [network.NAME] section."""

import uuid

from oslo_config import cfg

from hostler.conf import types
from hostler.model.networks import Network

PREFIX = "network."
OPTIONS = [
    cfg.Opt("id", types.UUID, help="The network's ID. If unset, a UUID made from its name."),
]

# Servers store network IDs, so this can never change.
_ID_NAMESPACE = uuid.UUID("6d1f0b52-8c1e-4f0a-9a57-3b7e2c94d0a1")


def declared_networks(conf: cfg.ConfigOpts) -> list[Network]:
    names = [section.removeprefix(PREFIX) for section in conf if section.startswith(PREFIX)]
    return [
        Network(id=conf[PREFIX + name].id or str(uuid.uuid5(_ID_NAMESPACE, name)), name=name)
        for name in names
    ]
