"""The Image API."""

from conductor.api import faults
from conductor.api.image import versions
from conductor.api.routes import Service

ROUTES = [
    *versions.ROUTES,
]

SERVICE = Service("/image", ROUTES, faults.image_shape)
