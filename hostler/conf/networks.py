"""Networks, each declared by a [network.NAME] section."""

import uuid
from typing import Any

from oslo_config import cfg

from hostler.conf import types
from hostler.model.errors import ConfigError
from hostler.model.networks import Network

PREFIX = "network."
OPTIONS = [
    cfg.Opt("id", types.UUID, help="The network's ID. If unset, a UUID made from its name."),
    cfg.Opt(
        "bridge",
        types.matching("the name of a bridge", r"[A-Za-z0-9_.-]{1,15}"),
        help="The bridge that guests on this network join.",
    ),
    cfg.Opt(
        "libvirt_network",
        types.matching("the name of a libvirt network", r"[A-Za-z0-9_.-]{1,64}"),
        help="The libvirt network that they join instead. If neither is set, the one with this "
        "network's name.",
    ),
]

# Servers store network IDs, so this can never change.
_ID_NAMESPACE = uuid.UUID("6d1f0b52-8c1e-4f0a-9a57-3b7e2c94d0a1")


def declared_networks(conf: cfg.ConfigOpts) -> list[Network]:
    names = [section.removeprefix(PREFIX) for section in conf if section.startswith(PREFIX)]
    return [_network(name, conf[PREFIX + name]) for name in names]


def _network(name: str, section: Any) -> Network:
    if section.bridge and section.libvirt_network:
        raise ConfigError(f"[{PREFIX}{name}] may set bridge or libvirt_network, not both")
    return Network(
        id=section.id or str(uuid.uuid5(_ID_NAMESPACE, name)),
        name=name,
        bridge=section.bridge,
        libvirt_network=None if section.bridge else section.libvirt_network or name,
    )
