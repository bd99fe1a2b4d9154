"""The documents by which clients discover the Compute API."""

from conductor.api.framework import microversions
from conductor.api.framework.routes import Json, Request, Route
from conductor.policy import PUBLIC


def _legacy(request: Request) -> Json:
    """Clients expect to see 2.0 listed. Nothing but its document is served."""
    return {
        "id": "v2.0",
        "status": "DEPRECATED",
        "version": "",
        "min_version": "",
        "updated": "2011-01-21T11:33:21Z",
        "links": [{"rel": "self", "href": f"{request.base_url}/compute/v2/"}],
    }


def _current(request: Request) -> Json:
    return {
        "id": "v2.1",
        "status": "CURRENT",
        "version": f"2.{microversions.LATEST}",
        "min_version": f"2.{microversions.OLDEST}",
        "updated": "2013-07-23T11:33:21Z",
        "links": [{"rel": "self", "href": f"{request.base_url}/compute/v2.1/"}],
    }


def _document(version: Json, number: str) -> Json:
    media_type = f"application/vnd.openstack.compute+json;version={number}"
    return {
        "version": version | {"media-types": [{"base": "application/json", "type": media_type}]}
    }


def index(request: Request) -> Json:
    return {"versions": [_legacy(request), _current(request)]}


def show_legacy(request: Request) -> Json:
    return _document(_legacy(request), "2")


def show_current(request: Request) -> Json:
    return _document(_current(request), "2.1")


DISCOVERY_ROUTES = [Route("GET", "", PUBLIC, index), Route("GET", "/v2", PUBLIC, show_legacy)]
ROUTES = [Route("GET", "", PUBLIC, show_current)]
