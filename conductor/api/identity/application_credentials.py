"""Application credentials and access rules."""

from functools import partial

from conductor.api.framework import fields, paging
from conductor.api.framework.query import parse_time
from conductor.api.framework.routes import Json, Request, Route
from conductor.api.framework.wire import precise_time
from conductor.api.identity import common
from conductor.api.identity.common import rule, self_link
from conductor.identity import application_credentials as credentials
from conductor.identity.application_credentials import MOST_RULES, WithRules
from conductor.identity.roles import MOST_ROLES, fixed_id
from conductor.policy import ADMIN, SELF
from hostler.model.application_credentials import AccessRule
from hostler.model.errors import Invalid, bad_field
from hostler.model.identity import ROLES

_END_OF_9999 = 253_402_300_799

_ID = fields.text(1, 64)
_ROLE = fields.record({"id": _ID, "name": _ID}) | {
    "minProperties": 1,
    "description": "an object with a role's id or name",
}
_RULE_FIELDS = {
    "service": fields.matching("[A-Za-z0-9_-]+", "a type of service, such as compute", most=64),
    "method": fields.choice("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"),
    "path": fields.matching("/[!-~]*", "a path of up to 225 ASCII characters, from a /", most=225),
}
_FIELDS = {
    "name": fields.NAME,
    "description": common.DESCRIPTION,
    "secret": fields.nullable(fields.text(0, 4096)),
    "expires_at": fields.nullable(fields.text(0, 64)),
    "roles": fields.nullable(fields.array(_ROLE, MOST_ROLES + len(ROLES))),
    "unrestricted": fields.nullable(common.ENABLED),
    "access_rules": fields.nullable(
        fields.array(fields.record({"id": _ID, **_RULE_FIELDS}), MOST_RULES)
    ),
}


def index(request: Request, user_id: str) -> Json:
    search = partial(credentials.search, request, user_id)
    return common.searched(request, "application_credentials", search, _view)


def show(request: Request, user_id: str, credential_id: str) -> Json:
    found = credentials.get(request, user_id, credential_id)
    return {"application_credential": _view(request, found)}


def create(request: Request, user_id: str) -> Json:
    body = request.body["application_credential"]
    rules = body.get("access_rules") or []
    for number, given in enumerate(rules):
        if given.keys() != {"id"} and not given.keys() >= _RULE_FIELDS.keys():
            field = f"application_credential.access_rules[{number}]"
            raise bad_field(field, "given a service, a method and a path, or else an id")
    plain = {
        "name": body["name"],
        "description": body.get("description"),
        "expires_at": _expiry(body.get("expires_at"), request.now),
        "unrestricted": bool(body.get("unrestricted")),
    }
    made, secret = credentials.create(
        request, user_id, plain, body.get("roles") or [], rules, body.get("secret")
    )
    return {"application_credential": _view(request, made) | {"secret": secret}}


def list_rules(request: Request, user_id: str) -> Json:
    search = partial(credentials.search_rules, request, user_id)
    return common.searched(request, "access_rules", search, _linked_rule, by=_RULE_FIELDS)


def show_rule(request: Request, user_id: str, rule_id: str) -> Json:
    return {"access_rule": _linked_rule(request, credentials.get_rule(request, user_id, rule_id))}


def token_view(shown: WithRules) -> Json:
    """What a token says of the credential that it came from."""
    credential, rules = shown
    body = {"id": credential.id, "name": credential.name, "restricted": not credential.unrestricted}
    return body | _rules(rules)


def _expiry(text: str | None, now: float) -> float | None:
    if not text:
        return None
    try:
        if now < (moment := parse_time("expires_at", text, "a time")) <= _END_OF_9999:
            return moment
    except Invalid:
        pass
    wanted = "a time in the future, such as 2040-01-31T12:00:00Z"
    raise bad_field("application_credential.expires_at", wanted)


def _view(request: Request, shown: WithRules) -> Json:
    credential, rules = shown
    collection = f"users/{credential.user_id}/application_credentials"
    return {
        "id": credential.id,
        "name": credential.name,
        "description": credential.description,
        "user_id": credential.user_id,
        "project_id": credential.project_id,
        "system": None,
        "expires_at": precise_time(credential.expires_at),
        "unrestricted": credential.unrestricted,
        "roles": [{"id": fixed_id(r), "name": r, "domain_id": None} for r in credential.roles],
        "links": self_link(request, collection, credential.id),
    } | _rules(rules)


def _rules(rules: list[AccessRule]) -> Json:
    """To keystonemiddleware, an empty list allows nothing."""
    return {"access_rules": [_rule(each) for each in rules]} if rules else {}


def _rule(shown: AccessRule) -> Json:
    return {"id": shown.id, "service": shown.service, "method": shown.method, "path": shown.path}


def _linked_rule(request: Request, shown: AccessRule) -> Json:
    links = self_link(request, f"users/{shown.user_id}/access_rules", shown.id)
    return _rule(shown) | {"links": links}


_ALL, _RULES = "/v3/users/{user_id}/application_credentials", "/v3/users/{user_id}/access_rules"
_ONE, _ONE_RULE = _ALL + "/{credential_id}", _RULES + "/{rule_id}"
_CREATE = fields.wrapped("application_credential", fields.record(_FIELDS, required=["name"]))
_QUERY, _RULE_QUERY = ("name", *paging.PARAMETERS), (*_RULE_FIELDS, *paging.PARAMETERS)
_OWNER = f"{ADMIN} or {SELF}"
_delete = partial(Route, "DELETE", status=204)

ROUTES = [
    Route("GET", _ALL, rule("list_application_credentials", _OWNER), index, query=_QUERY),
    Route(
        "POST", _ALL, rule("create_application_credential", SELF), create, status=201, body=_CREATE
    ),
    Route("GET", _ONE, rule("get_application_credential", _OWNER), show),
    _delete(_ONE, rule("delete_application_credential", _OWNER), credentials.delete),
    Route("GET", _RULES, rule("list_access_rules", _OWNER), list_rules, query=_RULE_QUERY),
    Route("GET", _ONE_RULE, rule("get_access_rule", _OWNER), show_rule),
    _delete(_ONE_RULE, rule("delete_access_rule", _OWNER), credentials.delete_rule),
]
