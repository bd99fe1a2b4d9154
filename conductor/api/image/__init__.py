"""The Image API."""

from conductor.api.framework import faults
from conductor.api.framework.routes import Service
from conductor.api.image import data, images, versions

ROUTES = [
    *versions.ROUTES,
    *images.ROUTES,
    *data.ROUTES,
]

_ABSENT = {
    "members": "sharing an image with other projects",
    **dict.fromkeys(("import", "stage", "tasks"), "importing images; upload the file"),
    **dict.fromkeys(("locations", "stores"), "a choice of image stores"),
    "metadefs": "metadata definitions",
    "schemas": "the Image API's schemas",
}

SERVICE = Service("/image", ROUTES, faults.image_shape, absent=_ABSENT)
