"""The document by which clients discover the Image API."""

from conductor.api.framework.routes import Json, Request, Route
from conductor.policy import PUBLIC


def index(request: Request) -> Json:
    links = [{"rel": "self", "href": f"{request.service_url}/v2/"}]
    return {"versions": [{"id": "v2.0", "status": "CURRENT", "links": links}]}


ROUTES = [Route("GET", "", PUBLIC, index, status=300), Route("GET", "/versions", PUBLIC, index)]
