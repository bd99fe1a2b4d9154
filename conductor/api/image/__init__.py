"""The Image API."""

from conductor.api import faults
from conductor.api.image import images, versions
from conductor.api.routes import Service

ROUTES = [
    *versions.ROUTES,
    *images.ROUTES,
]

SERVICE = Service("/image", ROUTES, faults.image_shape)
