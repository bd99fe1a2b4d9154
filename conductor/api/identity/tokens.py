"""Logging in, and looking at a token."""

import secrets

from conductor.api import fields
from conductor.api.bodies import bad_field
from conductor.api.call import Call, Json, Reply
from conductor.api.faults import HttpError
from conductor.api.identity import views
from conductor.api.routes import Route
from conductor.api.rules import PUBLIC
from hostler.identity.passwords import verify_password
from hostler.identity.tokens import Token
from hostler.ledger import accounts
from hostler.model.accounts import Project, User, with_implied
from hostler.model.errors import NotFound

_NAMED = {"id": fields.text(1), "name": fields.text(1)}
_IN_DOMAIN = _NAMED | {"domain": fields.record(_NAMED)}
_USER = fields.record(_IN_DOMAIN | {"password": fields.text(0, 4096)}, required=["password"])
_IDENTITY = fields.record(
    {
        "methods": fields.array(fields.choice("password", "token"), least=1, most=1),
        "password": fields.wrapped("user", _USER),
        "token": fields.wrapped("id", fields.text(1, 4096)),
    },
    required=["methods"],
)
_SCOPE = fields.record(
    {"project": fields.record(_IN_DOMAIN), "unscoped": fields.record({})},
    absent={
        "domain": "tokens scoped to a domain",
        "system": "tokens scoped to the system",
        "OS-TRUST:trust": "trusts",
    },
) | {"type": ["object", "string"], "pattern": "^unscoped$"}
_LOG_IN = fields.wrapped(
    "auth", fields.record({"identity": _IDENTITY, "scope": _SCOPE}, required=["identity"])
)


def issue(call: Call) -> Reply:
    identity = call.body["auth"]["identity"]
    (method,) = identity["methods"]
    if method not in identity:
        raise bad_field(f"auth.identity.{method}", "given")
    now = call.ledger.clock()
    if method == "password":
        user = _user_by_password(call, identity["password"]["user"])
        methods, expires_at = ["password"], now + call.conf.identity.token_expiration
    else:
        old = call.backend.signer.verify(identity["token"]["id"], now)
        if old is None or (holder := _enabled_user(call, id=old.user_id)) is None:
            raise HttpError(401, "The token is not valid.")
        # Trading one token for another must not put off the end.
        user, methods, expires_at = holder, ["token", "password"], old.expires_at
    project, roles = _scope(call, user, call.body["auth"].get("scope"))
    token = Token(
        user_id=user.id,
        project_id=project.id if project else "",
        roles=roles,
        methods=tuple(methods),
        issued_at=now,
        expires_at=expires_at,
        audit_id=secrets.token_urlsafe(16),
    )
    headers = {"X-Subject-Token": call.backend.signer.sign(token)}
    return Reply(views.token(call, token, user, project), headers)


def validate(call: Call) -> Reply:
    text = call.header("X-Subject-Token") or ""
    if token := call.backend.signer.verify(text, call.ledger.clock()):
        call.require(call.rule, user_id=token.user_id)
        user = _enabled_user(call, id=token.user_id)
        project = _enabled_project(call, id=token.project_id)
        if user and (project or not token.project_id):
            return Reply(views.token(call, token, user, project), {"X-Subject-Token": text})
    raise NotFound("X-Subject-Token does not hold a valid token.")


def show_catalog(call: Call) -> Json:
    return views.listing(call, "catalog", views.catalog(call))


def _user_by_password(call: Call, given: Json) -> User:
    key = _key(given, "auth.identity.password.user")
    user = _enabled_user(call, **key) if key else None
    if not verify_password(given["password"], user.password_hash if user else None) or not user:
        raise HttpError(401, "The user or the password is wrong.")
    return user


def _scope(
    call: Call, user: User, asked: Json | str | None
) -> tuple[Project | None, frozenset[str]]:
    """With no scope asked for, it is the user's default project if that will do."""
    named = asked.get("project") if isinstance(asked, dict) else None
    if named is not None:
        key = _key(named, "auth.scope.project")
    else:
        key = {"id": user.default_project_id} if user.default_project_id and not asked else None
    if key and (project := _enabled_project(call, **key)):
        with call.ledger.read() as db:
            if granted := accounts.roles_of(db, user.id).get(project.id):
                return project, with_implied(granted)
    if named is not None:
        raise HttpError(401, "The user has no role in that project, or there is no such project.")
    return None, frozenset()


def _key(given: Json, field: str) -> dict[str, str] | None:
    """What to look a user or a project up by. None if it is said to be in another domain."""
    if "id" not in given and not ("name" in given and given.get("domain")):
        raise bad_field(field, "given an id, or a name and a domain")
    if any(value.lower() != views.DOMAIN["id"] for value in given.get("domain", {}).values()):
        return None
    return {"id": given["id"]} if "id" in given else {"name": given["name"]}


def _enabled_user(call: Call, **key: str) -> User | None:
    with call.ledger.read() as db:
        return next(iter(accounts.find_users(db, enabled=True, **key)), None)


def _enabled_project(call: Call, **key: str) -> Project | None:
    with call.ledger.read() as db:
        return next(iter(accounts.find_projects(db, enabled=True, **key)), None)


ROUTES = [
    Route("POST", "/v3/auth/tokens", PUBLIC, issue, status=201, body=_LOG_IN, query=["nocatalog"]),
    Route("GET", "/v3/auth/tokens", "identity:validate_token", validate, query=["nocatalog"]),
    Route("HEAD", "/v3/auth/tokens", "identity:check_token", validate, query=["nocatalog"]),
    Route("GET", "/v3/auth/catalog", "identity:get_auth_catalog", show_catalog),
]
