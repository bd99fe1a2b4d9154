"""Discovery."""

from conductor.api.framework.routes import Json, Request, Route
from conductor.policy import PUBLIC

_COLLECTIONS = {
    "network": "networks",
    "subnet": "subnets",
    "subnetpool": "subnetpools",
    "port": "ports",
}


def list_versions(request: Request) -> Json:
    links = [{"rel": "self", "href": f"{request.service_url}/v2.0/"}]
    return {"versions": [{"id": "v2.0", "status": "CURRENT", "links": links}]}


def list_resources(request: Request) -> Json:
    """The core ones, as in Neutron."""
    return {
        "resources": [
            {
                "name": name,
                "collection": plural,
                "links": [{"rel": "self", "href": f"{request.service_url}/v2.0/{plural}"}],
            }
            for name, plural in _COLLECTIONS.items()
        ]
    }


ROUTES = [Route("GET", "", PUBLIC, list_versions), Route("GET", "/v2.0", PUBLIC, list_resources)]
