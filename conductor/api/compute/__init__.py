"""The Compute API."""

from conductor.api.compute import (
    aggregates,
    availability_zones,
    explanations,
    extra_specs,
    flavor_access,
    flavors,
    fleet,
    hosts,
    hypervisors,
    keypairs,
    leases,
    limits,
    migrations,
    networks,
    plans,
    quota_classes,
    quota_sets,
    server_groups,
    servers,
    services,
    versions,
)
from conductor.api.compute.unsupported import ABSENT
from conductor.api.framework import faults
from conductor.api.framework.routes import Service

ROUTES = [
    *versions.ROUTES,
    *servers.ROUTES,
    *migrations.ROUTES,
    *server_groups.ROUTES,
    *flavors.ROUTES,
    *flavor_access.ROUTES,
    *extra_specs.ROUTES,
    *services.ROUTES,
    *hosts.ROUTES,
    *hypervisors.ROUTES,
    *availability_zones.ROUTES,
    *aggregates.ROUTES,
    *networks.ROUTES,
    *keypairs.ROUTES,
    *quota_sets.ROUTES,
    *quota_classes.ROUTES,
    *limits.ROUTES,
    *fleet.ROUTES,
    *explanations.ROUTES,
    *leases.ROUTES,
    *plans.ROUTES,
]

SERVICE = Service("/compute/v2.1", ROUTES, faults.compute_shape, microversioned=True, absent=ABSENT)
DISCOVERY = Service("/compute", versions.DISCOVERY_ROUTES, faults.compute_shape)
