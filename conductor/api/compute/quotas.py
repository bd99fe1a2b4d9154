"""Quota sets, the quota class `default`, and the same figures under the names of /limits."""

from conductor.api.framework import fields
from conductor.api.framework.routes import Json, Request, Route
from conductor.policy import ADMIN, ANY_READER, READER, bound_by, define, family
from conductor.quotas import operations as quotas
from hostler.model.errors import NotFound, bad_parameter
from hostler.model.quotas import UNLIMITED, Limits, Usage

_GROUPS = ("server_groups", "server_group_members")
# Nova has no such quota, and strict clients refuse a reply that has it. See `_hidden`.
_DISK = "disk"
_CLASS, _CLASS_NETWORK_UNTIL = "default", 49
_MOST_ID_CHARACTERS = 64
_LIMIT_NAMES = {
    "instances": "maxTotalInstances",
    "cores": "maxTotalCores",
    "ram": "maxTotalRAMSize",
    "metadata_items": "maxServerMeta",
    "server_groups": "maxServerGroups",
    "server_group_members": "maxServerGroupMembers",
    "key_pairs": "maxTotalKeypairs",
    "injected_files": "maxPersonality",
    "injected_file_content_bytes": "maxPersonalitySize",
    "floating_ips": "maxTotalFloatingIps",
    "security_groups": "maxSecurityGroups",
    "security_group_rules": "maxSecurityGroupRules",
}
_USAGE_NAMES = {
    "instances": "totalInstancesUsed",
    "cores": "totalCoresUsed",
    "ram": "totalRAMUsed",
    "server_groups": "totalServerGroupsUsed",
    "floating_ips": "totalFloatingIpsUsed",
    "security_groups": "totalSecurityGroupsUsed",
}


def show(request: Request, project_id: str) -> Json:
    limits, _ = quotas.get(request, project_id, _user(request))
    return {"quota_set": {"id": project_id, **_view(request, limits, project_id)}}


def detail(request: Request, project_id: str) -> Json:
    limits, usage = quotas.get(request, project_id, _user(request))
    figures = {
        name: {"limit": limit, "in_use": usage.get(name, 0), "reserved": 0}
        for name, limit in _view(request, limits, project_id).items()
    }
    return {"quota_set": {"id": project_id, **figures}}


def defaults(request: Request, project_id: str) -> Json:
    return {"quota_set": {"id": project_id, **_view(request, quotas.defaults(request))}}


def update(request: Request, project_id: str) -> Json:
    body = request.body["quota_set"]
    new = {name: int(limit) for name, limit in body.items() if name != "force"}
    force = fields.is_true(body.get("force", False))
    limits = quotas.update(request, project_id, _user(request), new, force)
    return {"quota_set": _view(request, limits, project_id)}


def delete(request: Request, project_id: str) -> None:
    quotas.reset(request, project_id, _user(request))


def show_class(request: Request, class_name: str) -> Json:
    _check_class(class_name)
    return {"quota_class_set": {"id": _CLASS, **_class_view(request, quotas.defaults(request))}}


def update_class(request: Request, class_name: str) -> Json:
    _check_class(class_name)
    new = {name: int(limit) for name, limit in request.body["quota_class_set"].items()}
    return {"quota_class_set": _class_view(request, quotas.set_defaults(request, new))}


def show_limits(request: Request) -> Json:
    """Quota is charged and never reserved, so the figures are the same with `reserved`."""
    project_id = request.query.text("tenant_id") or request.caller.project_id
    if project_id != request.caller.project_id:
        request.require(_OTHERS_LIMITS_RULE, project_id)
    limits, usage = quotas.get(request, project_id, "", even_unknown=True)
    shown = _names(request.version)
    absolute = {key: limits[name] for name, key in _LIMIT_NAMES.items() if name in shown}
    absolute |= {key: usage.get(name, 0) for name, key in _USAGE_NAMES.items() if name in shown}
    if request.version < 39:
        absolute["maxImageMeta"] = limits["metadata_items"]
    return {"limits": {"absolute": absolute, "rate": []}}


def _user(request: Request) -> str:
    user_id = request.query.text("user_id")
    if user_id is not None and not 0 < len(user_id) <= _MOST_ID_CHARACTERS:
        raise bad_parameter("user_id", f"1 to {_MOST_ID_CHARACTERS} characters")
    return user_id or ""


def _check_class(name: str) -> None:
    if name != _CLASS:
        raise NotFound(f"Quota class {name} could not be found. The only class is {_CLASS}.")


def _names(version: int, network_until: int = 35) -> list[str]:
    return [
        *(*Usage.__struct_fields__, "metadata_items", *_GROUPS, "key_pairs"),
        *(quotas.FILES if version <= 56 else ()),
        *(quotas.NETWORK if version <= network_until else ()),
    ]


def _hidden(request: Request, project_id: str | None = None) -> tuple[str, ...]:
    """The disk quota is shown to a request that names it, and in a project that has its own."""
    named = request.query.flag(_DISK) or any(_DISK in new for new in (request.body or {}).values())
    if named or (project_id and quotas.has_own_limit(request, project_id, _user(request), _DISK)):
        return ()
    return (_DISK,)


def _view(request: Request, limits: Limits, project_id: str | None = None) -> Json:
    hidden = _hidden(request, project_id)
    return {name: limits[name] for name in _names(request.version) if name not in hidden}


def _class_view(request: Request, limits: Limits) -> Json:
    # Before 2.50 the group quotas can be set here, but are not shown.
    hidden = _hidden(request) + (_GROUPS if request.version < 50 else ())
    names = _names(request.version, _CLASS_NETWORK_UNTIL)
    return {name: limits[name] for name in names if name not in hidden}


def _set_body(version: int) -> fields.Schema:
    limits = dict.fromkeys(_names(version), fields.integer(UNLIMITED))
    return fields.wrapped("quota_set", fields.record(limits | {"force": fields.BOOLEAN}))


def _class_body(version: int) -> fields.Schema:
    limits = dict.fromkeys(_names(version, _CLASS_NETWORK_UNTIL), fields.integer(UNLIMITED))
    return fields.wrapped("quota_class_set", fields.record(limits))


_rule = family("os_compute_api:os-quota-sets")
_class_rule = family("os_compute_api:os-quota-class-sets")
_DETAIL_RULE = _rule("detail", bound_by(READER, "os-quota-sets:show"))
_DELETE_RULE = _rule("delete", bound_by(ADMIN, "os-quota-sets:update"))
_LIMITS_RULE = define("os_compute_api:limits", ANY_READER)
_OTHERS_LIMITS_RULE = define("os_compute_api:limits:other_project", ADMIN)
_SET, _CLASS_SET = "/os-quota-sets/{project_id}", "/os-quota-class-sets/{class_name}"
_USER, _READ = ("user_id",), ("user_id", _DISK)

ROUTES = [
    Route("GET", _SET, _rule("show", READER), show, query=_READ, tolerant=True),
    Route("GET", f"{_SET}/detail", _DETAIL_RULE, detail, query=_READ, tolerant=True),
    Route(
        "GET",
        f"{_SET}/defaults",
        _rule("defaults", ANY_READER),
        defaults,
        query=(_DISK,),
        tolerant=True,
    ),
    Route("PUT", _SET, _rule("update", ADMIN), update, query=_USER, body=_set_body),
    Route("DELETE", _SET, _DELETE_RULE, delete, status=202, query=_USER),
    Route("GET", _CLASS_SET, _class_rule("show", ADMIN), show_class, query=(_DISK,), tolerant=True),
    Route("PUT", _CLASS_SET, _class_rule("update", ADMIN), update_class, body=_class_body),
    Route(
        "GET", "/limits", _LIMITS_RULE, show_limits, query=("tenant_id", "reserved"), tolerant=True
    ),
]
