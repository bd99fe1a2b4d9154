"""The documents by which clients discover the Compute API."""

from functools import partial

from conductor.api.framework import microversions
from conductor.api.framework.routes import Json, Request, Route
from conductor.policy import PUBLIC


def _version(request: Request, number: str) -> Json:
    """Clients expect to see 2.0 listed. Nothing but its document is served."""
    is_current = number == "2.1"
    return {
        "id": "v2.1" if is_current else "v2.0",
        "status": "CURRENT" if is_current else "DEPRECATED",
        "version": f"2.{microversions.LATEST}" if is_current else "",
        "min_version": f"2.{microversions.OLDEST}" if is_current else "",
        "updated": "2013-07-23T11:33:21Z" if is_current else "2011-01-21T11:33:21Z",
        "links": [{"rel": "self", "href": f"{request.base_url}/compute/v{number}/"}],
    }


def index(request: Request) -> Json:
    return {"versions": [_version(request, "2"), _version(request, "2.1")]}


def show(number: str, request: Request) -> Json:
    media_type = f"application/vnd.openstack.compute+json;version={number}"
    media_types = [{"base": "application/json", "type": media_type}]
    return {"version": _version(request, number) | {"media-types": media_types}}


DISCOVERY_ROUTES = [
    Route("GET", "", PUBLIC, index),
    Route("GET", "/v2", PUBLIC, partial(show, "2")),
]
ROUTES = [Route("GET", "", PUBLIC, partial(show, "2.1"))]
