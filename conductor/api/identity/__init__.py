"""The Identity API."""

from conductor.api.framework import faults
from conductor.api.framework.routes import Service
from conductor.api.identity import assignments, domains, projects, roles, tokens, users, versions

ROUTES = [
    *versions.ROUTES,
    *tokens.ROUTES,
    *domains.ROUTES,
    *projects.ROUTES,
    *users.ROUTES,
    *roles.ROUTES,
    *assignments.ROUTES,
]

_ABSENT = {
    "groups": "groups of users",
    "OS-INHERIT": "inherited roles",
    "OS-TRUST": "trusts",
    "application_credentials": "application credentials",
    "system": "roles on the system",
}

SERVICE = Service("/identity", ROUTES, faults.identity_shape, absent=_ABSENT)
