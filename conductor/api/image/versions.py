"""The document by which clients discover the Image API."""

from conductor.api.framework.request import Json, Request
from conductor.api.framework.routes import Route
from conductor.api.policy.rules import PUBLIC


def index(request: Request) -> Json:
    links = [{"rel": "self", "href": f"{request.service_url}/v2/"}]
    return {"versions": [{"id": "v2.0", "status": "CURRENT", "links": links}]}


ROUTES = [Route("GET", "", PUBLIC, index, status=300), Route("GET", "/versions", PUBLIC, index)]
