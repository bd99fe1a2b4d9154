"""A project's quotas of networks, ports and the rest."""

from functools import partial

from conductor.api.framework import fields
from conductor.api.framework.limiter import Load
from conductor.api.framework.routes import Json, Request, Route
from conductor.api.network.lists import narrowed
from conductor.networking import quotas
from conductor.policy import ADMIN, READER, define
from hostler.conf.options.networking import QUOTA
from hostler.model.errors import bad_field
from hostler.model.quotas import UNLIMITED

_LIMITS = {option.dest: fields.integer(UNLIMITED) for option in QUOTA}
_FLAGS = {"force": fields.BOOLEAN, "check_limit": fields.BOOLEAN}


def index(request: Request) -> Json:
    return {
        "quotas": [
            narrowed(request.query, {"project_id": project_id, "tenant_id": project_id, **limits})
            for project_id, limits in quotas.customized(request).items()
        ]
    }


def show(request: Request, project_id: str) -> Json:
    limits, _ = quotas.get(request, project_id)
    return {"quota": narrowed(request.query, dict(limits))}


def defaults(request: Request, project_id: str) -> Json:
    request.require(request.rule, project_id)
    return {"quota": narrowed(request.query, dict(quotas.defaults(request)))}


def details(request: Request, project_id: str) -> Json:
    limits, used = quotas.get(request, project_id)
    figures = {kind: {"limit": limits[kind], "used": used[kind], "reserved": 0} for kind in limits}
    return {"quota": narrowed(request.query, figures)}


def update(request: Request, project_id: str) -> Json:
    body = request.body["quota"]
    force = fields.is_true(body.get("force", False))
    if force and fields.is_true(body.get("check_limit", False)):
        raise bad_field("quota.force", "false if check_limit is true")
    force = force or not fields.is_true(body.get("check_limit", True))
    new = {kind: int(limit) for kind, limit in body.items() if kind in _LIMITS}
    return {"quota": quotas.update(request, project_id, new, force)}


_ONE, _BODY = "/v2.0/quotas/{project_id}", fields.wrapped("quota", fields.record(_LIMITS | _FLAGS))
_get = partial(Route, "GET", rule=define("get_quota", READER), query=["fields"], load=Load.SINGLE)

ROUTES = [
    _get("/v2.0/quotas", handler=index, load=Load.LIST),
    _get(_ONE, handler=show),
    _get(f"{_ONE}/default", handler=defaults),
    _get(f"{_ONE}/details", handler=details),
    _get(f"{_ONE}/details.json", handler=details),  # as Tempest asks for it
    Route("PUT", _ONE, define("update_quota", ADMIN), update, body=_BODY),
    Route("DELETE", _ONE, define("delete_quota", ADMIN), quotas.reset, status=204),
]
