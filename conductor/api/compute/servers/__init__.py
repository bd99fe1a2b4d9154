"""Servers."""

from conductor.api.compute.servers import (
    actions,
    console,
    create,
    instance_actions,
    ips,
    item,
    listing,
    locks,
    metadata,
    moves,
    rebuild,
    tags,
    topology,
)

ROUTES = [
    *create.ROUTES,
    *listing.ROUTES,
    *item.ROUTES,
    *ips.ROUTES,
    *actions.ROUTES,
    *console.ROUTES,
    *rebuild.ROUTES,
    *moves.ROUTES,
    *locks.ROUTES,
    *metadata.ROUTES,
    *tags.ROUTES,
    *instance_actions.ROUTES,
    *topology.ROUTES,
]
