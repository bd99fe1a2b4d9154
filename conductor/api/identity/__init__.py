"""The Identity API."""

from conductor.api import faults
from conductor.api.identity import directory, tokens, versions
from conductor.api.routes import Service

ROUTES = [*versions.ROUTES, *tokens.ROUTES, *directory.ROUTES]

SERVICE = Service("/identity", ROUTES, faults.identity_shape)
