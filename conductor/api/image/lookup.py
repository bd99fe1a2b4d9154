"""Finding the image that a path names, as far as the caller may know of it."""

from conductor.api.framework.routes import Request
from conductor.images.store import find_image
from hostler.ledger.session import Reader
from hostler.model.errors import NotFound
from hostler.model.images import Image

ALL = "/v2/images"
ONE = ALL + "/{image_id}"


def named_image(request: Request, db: Reader) -> Image:
    image = find_image(db, request.path["image_id"])
    if not (image.public or image.project_id == request.caller.project_id or request.is_admin):
        raise NotFound(f"Image {image.id} could not be found.")
    request.require(request.rule, image.project_id or "")
    return image
