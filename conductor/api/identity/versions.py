"""The documents by which clients discover the Identity API."""

from conductor.api.framework.routes import Json, Request, Route
from conductor.policy import PUBLIC


def show(request: Request) -> Json:
    media_type = {"base": "application/json", "type": "application/vnd.openstack.identity-v3+json"}
    return {
        "version": {
            "id": "v3.14",
            "status": "stable",
            "updated": "2020-04-07T00:00:00Z",
            "links": [{"rel": "self", "href": f"{request.service_url}/v3/"}],
            "media-types": [media_type],
        }
    }


def index(request: Request) -> Json:
    return {"versions": {"values": [show(request)["version"]]}}


ROUTES = [Route("GET", "", PUBLIC, index, status=300), Route("GET", "/v3", PUBLIC, show)]
