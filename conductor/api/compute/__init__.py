"""The Compute API."""

from conductor.api import faults
from conductor.api.compute import versions
from conductor.api.compute.absences import ABSENT
from conductor.api.routes import Service

ROUTES = [
    *versions.ROUTES,
]

SERVICE = Service("/compute/v2.1", ROUTES, faults.compute_shape, microversioned=True, absent=ABSENT)
DISCOVERY = Service("/compute", versions.DISCOVERY_ROUTES, faults.compute_shape)
