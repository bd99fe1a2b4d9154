"""Discovery, logging in, and looking at or revoking a token."""

from functools import partial

from conductor.api.framework import fields
from conductor.api.framework.limiter import Load
from conductor.api.framework.middleware import client_address
from conductor.api.framework.routes import Json, Reply, Request, Route
from conductor.api.framework.wire import precise_time
from conductor.api.identity import application_credentials, common
from conductor.api.identity.accounts import ANY_PASSWORD
from conductor.api.identity.common import DOMAIN, rule
from conductor.identity import tokens
from conductor.identity.roles import fixed_id
from conductor.identity.tokens import Login
from conductor.policy import ADMIN, ANY_READER, PUBLIC, SELF
from hostler.model.errors import Unauthorized, bad_field

_CATALOG = (
    ("identity", "keystone", "/identity/v3"),
    ("compute", "nova", "/compute/v2.1"),
    ("image", "glance", "/image"),
    ("network", "neutron", "/network"),
)

_NAMED = {"id": fields.text(1), "name": fields.text(1)}
_IN_DOMAIN = _NAMED | {"domain": fields.record(_NAMED)}
_USER = fields.record(_IN_DOMAIN | {"password": ANY_PASSWORD}, required=["password"])
_CREDENTIAL = fields.record(
    _NAMED | {"user": fields.record(_IN_DOMAIN), "secret": ANY_PASSWORD}, required=["secret"]
)
_METHODS = {
    "password": fields.wrapped("user", _USER),
    "token": fields.wrapped("id", fields.text(1, 4096)),
    "application_credential": _CREDENTIAL,
}
_IDENTITY = fields.record(
    {"methods": fields.array(fields.choice(*_METHODS), least=1, most=1), **_METHODS},
    required=["methods"],
)
_SCOPE = fields.record(
    {"project": fields.record(_IN_DOMAIN), "unscoped": fields.record({})},
    unsupported={
        "domain": "tokens scoped to a domain",
        "system": "tokens scoped to the system",
        "OS-TRUST:trust": "trusts",
    },
) | {"type": ["object", "string"], "pattern": "^unscoped$"}
_LOG_IN = fields.wrapped(
    "auth", fields.record({"identity": _IDENTITY, "scope": _SCOPE}, required=["identity"])
)


def show_version(request: Request) -> Json:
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


def list_versions(request: Request) -> Json:
    return {"versions": {"values": [show_version(request)["version"]]}}


def issue(request: Request) -> Reply:
    request.log_fields["action"] = "identity:authenticate"
    identity, scope = request.body["auth"]["identity"], request.body["auth"].get("scope")
    (method,) = identity["methods"]
    if method not in identity:
        raise bad_field(f"auth.identity.{method}", "given")
    is_named = isinstance(scope, dict) and "project" in scope
    # Before a password is counted.
    project_key = _key(scope["project"], "auth.scope.project") if is_named else None
    given, address = identity[method], client_address(request.conf, request.environ)
    if method == "password":
        key = _key(given["user"], "auth.identity.password.user")
        login = tokens.log_in(request, key, given["user"]["password"], address)
    elif method == "token":
        login = tokens.rescope(request, given["id"], bool(scope))
    elif scope:
        raise Unauthorized(
            "An application credential cannot ask for a scope, since it has its own project. "
            "Leave out the project's name and ID."
        )
    else:
        login = tokens.log_in_as_application(
            request, *_credential_keys(given), given["secret"], address
        )
    request.log_fields["user"] = login.user.id
    if not login.credential:
        if not scope and login.user.default_project_id:  # if that will do
            project_key = {"id": login.user.default_project_id}
        login = tokens.scoped(request, login, project_key)
    if is_named and login.project is None:
        raise Unauthorized("The user has no role in that project, or there is no such project.")
    request.log_fields.update(project=login.token.project_id, target=login.token.audit_id)
    headers = {"X-Subject-Token": request.backend.tokens.sign(login.token)}
    return Reply(_view(request, login), headers)


def validate(request: Request) -> Reply:
    text = request.header("X-Subject-Token") or ""
    return Reply(_view(request, tokens.get(request, text)), {"X-Subject-Token": text})


def revoke(request: Request) -> None:
    tokens.revoke(request, request.header("X-Subject-Token") or "")


def show_catalog(request: Request) -> Json:
    return common.listing(request, "catalog", _catalog(request))


def _key(given: Json, field: str) -> dict[str, str] | None:
    """What to look a user or a project up by. None if it is said to be in another domain."""
    if "id" not in given and not ("name" in given and given.get("domain")):
        raise bad_field(field, "given an id, or a name and a domain")
    if any(value.lower() != DOMAIN["id"] for value in given.get("domain", {}).values()):
        return None
    return {"id": given["id"]} if "id" in given else {"name": given["name"]}


def _credential_keys(given: Json) -> tuple[dict[str, str], dict[str, str] | None]:
    """Its own, and its user's."""
    field = "auth.identity.application_credential"
    if "id" in given:
        return {"id": given["id"]}, None
    if "name" not in given:
        raise bad_field(field, "given an id, or a name and a user")
    return {"name": given["name"]}, _key(given.get("user", {}), f"{field}.user")


def _catalog(request: Request) -> list[Json]:
    region = request.conf.identity.region
    return [
        {
            "id": fixed_id(kind),
            "type": kind,
            "name": name,
            "endpoints": [
                {
                    "id": fixed_id(f"{kind} {interface}"),
                    "interface": interface,
                    "region": region,
                    "region_id": region,
                    "url": request.base_url + path,
                }
                for interface in ("public", "internal", "admin")
            ],
        }
        for kind, name, path in _CATALOG
    ]


def _view(request: Request, login: Login) -> Json:
    shown, holder, scope, credential = login
    body: Json = {
        "methods": shown.methods,
        "user": {
            "id": holder.id,
            "name": holder.name,
            "domain": DOMAIN,
            "password_expires_at": None,
        },
        "audit_ids": [shown.audit_id],
        "issued_at": f"{precise_time(shown.issued_at)}Z",
        "expires_at": f"{precise_time(shown.expires_at)}Z",
    }
    if scope:
        body["project"] = {"id": scope.id, "name": scope.name, "domain": DOMAIN}
        body["is_domain"] = False
        body["roles"] = [{"id": fixed_id(r), "name": r} for r in sorted(shown.roles)]
        if "nocatalog" not in request.query:
            body["catalog"] = _catalog(request)
    if credential:
        body["application_credential"] = application_credentials.token_view(credential)
    return {"token": body}


_TOKENS, _HOLDER = "/v3/auth/tokens", f"{ADMIN} or {SELF}"
_route = partial(Route, query=["nocatalog"])

ROUTES = [
    Route("GET", "", PUBLIC, list_versions, status=300),
    Route("GET", "/v3", PUBLIC, show_version),
    _route("POST", _TOKENS, PUBLIC, issue, status=201, body=_LOG_IN, load=Load.BATCHED),
    _route("GET", _TOKENS, rule("validate_token", _HOLDER), validate),
    _route("HEAD", _TOKENS, rule("check_token", _HOLDER), validate),
    Route("DELETE", _TOKENS, rule("revoke_token", _HOLDER), revoke, status=204),
    Route("GET", "/v3/auth/catalog", rule("get_auth_catalog", ANY_READER), show_catalog),
]
