"""What clients ask before they import an image, or after a snapshot. Data only ever is uploaded."""

from conductor.api.framework.routes import Json, Request, Route
from conductor.api.image.images import LIST_RULE, ONE, SHOW_RULE
from conductor.images import operations as images


def methods(request: Request) -> Json:
    return {"import-methods": {"description": "Ways to import.", "type": "array", "value": []}}


def tasks(request: Request, image_id: str) -> Json:
    images.get(request, image_id)
    return {"tasks": []}


ROUTES = [
    Route("GET", "/v2/info/import", LIST_RULE, methods),
    Route("GET", f"{ONE}/tasks", SHOW_RULE, tasks),
]
