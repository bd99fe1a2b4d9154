"""Logging in, and looking at or revoking a token."""

import secrets

from msgspec.structs import replace

from conductor.api.framework import fields, request_log
from conductor.api.framework.faults import HttpError
from conductor.api.framework.limiter import Load
from conductor.api.framework.routes import Json, Reply, Request, Route
from conductor.api.identity import views
from conductor.api.identity.changes import changing
from conductor.api.identity.passwords import ANY_PASSWORD, user_with_password
from conductor.policy import PUBLIC
from hostler.auth.tokens import Token
from hostler.ledger import identity as ledger_identity
from hostler.ledger.session import Reader
from hostler.model.errors import NotFound, bad_field
from hostler.model.identity import Grant, Project, User, with_implied

MOST_TRADES = 16

_NAMED = {"id": fields.text(1), "name": fields.text(1)}
_IN_DOMAIN = _NAMED | {"domain": fields.record(_NAMED)}
_USER = fields.record(_IN_DOMAIN | {"password": ANY_PASSWORD}, required=["password"])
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


def issue(request: Request) -> Reply:
    request_log.note(request, action="identity:authenticate")
    identity = request.body["auth"]["identity"]
    (method,) = identity["methods"]
    if method not in identity:
        raise bad_field(f"auth.identity.{method}", "given")
    scope = request.body["auth"].get("scope")
    if isinstance(scope, dict) and "project" in scope:
        _key(scope["project"], "auth.scope.project")  # before a password is counted
    user, token = (_log_in if method == "password" else _trade)(request, identity[method])
    request_log.note(request, user=user.id)
    project, grants = _scope(request, user, scope)
    request_log.note(request, project=project.id if project else "", target=token.audit_id)
    if project:
        token = replace(
            token,
            project_id=project.id,
            project_epoch=project.epoch,
            roles=with_implied(grant.role for grant in grants),
            grant_ids=frozenset(grant.id for grant in grants),
        )
    headers = {"X-Subject-Token": request.backend.tokens.sign(token)}
    return Reply(views.token(request, token, user, project), headers)


def validate(request: Request) -> Reply:
    with request.ledger.snapshot() as db:
        text, token = _subject(request, db)
        (user,) = ledger_identity.find_users(db, id=token.user_id)
        project = next(iter(ledger_identity.find_projects(db, id=token.project_id)), None)
    return Reply(views.token(request, token, user, project), {"X-Subject-Token": text})


def revoke(request: Request) -> None:
    with changing(request) as tx:
        _, token = _subject(request, tx)
        request_log.note(request, target=token.audit_id, for_user=token.user_id)
        ledger_identity.revoke_token(tx, token.audit_id, token.expires_at)


def show_catalog(request: Request) -> Json:
    return views.listing(request, "catalog", views.catalog(request))


def _subject(request: Request, db: Reader) -> tuple[str, Token]:
    text = request.header("X-Subject-Token") or ""
    token = request.backend.tokens.verify_afresh(db, text)
    if token is None:
        raise NotFound("X-Subject-Token does not hold a valid token.")
    request.require(request.rule, token.project_id, token.user_id)
    return text, token


def _log_in(request: Request, given: Json) -> tuple[User, Token]:
    key = _key(given["user"], "auth.identity.password.user")
    user = user_with_password(request, key, given["user"]["password"])
    now = request.ledger.clock()
    return user, Token(
        user_id=user.id,
        user_epoch=user.epoch,  # read with the hash, so a change of password meanwhile ends it
        project_id="",
        roles=frozenset(),
        methods=("password",),
        issued_at=now,
        expires_at=now + request.conf.identity.token_expiration,
        audit_id=secrets.token_urlsafe(16),
    )


def _trade(request: Request, given: Json) -> tuple[User, Token]:
    with request.ledger.snapshot() as db:
        old = request.backend.tokens.verify_afresh(db, given["id"])
        if old is None:
            raise HttpError(401, "The token is not valid.")
        (user,) = ledger_identity.find_users(db, id=old.user_id)
    if len(old.ancestors) >= MOST_TRADES:
        raise HttpError(401, f"The token comes of {MOST_TRADES} trades in a row. Log in again.")
    return user, Token(
        user_id=user.id,
        user_epoch=old.user_epoch,
        project_id="",
        roles=frozenset(),
        methods=("token", "password"),
        issued_at=request.ledger.clock(),
        expires_at=old.expires_at,  # trading must not put off the end
        audit_id=secrets.token_urlsafe(16),
        ancestors=(*old.ancestors, old.audit_id),
    )


def _scope(
    request: Request, user: User, asked: Json | str | None
) -> tuple[Project | None, list[Grant]]:
    """With no scope asked for, it is the user's default project if that will do."""
    named = asked.get("project") if isinstance(asked, dict) else None
    if named is not None:
        key = _key(named, "auth.scope.project")
    else:
        key = {"id": user.default_project_id} if user.default_project_id and not asked else None
    with request.ledger.read() as db:
        for project in ledger_identity.find_projects(db, enabled=True, **key) if key else ():
            if grants := ledger_identity.find_grants(db, user_id=user.id, project_id=project.id):
                return project, grants
    if named is not None:
        raise HttpError(401, "The user has no role in that project, or there is no such project.")
    return None, []


def _key(given: Json, field: str) -> dict[str, str] | None:
    """What to look a user or a project up by. None if it is said to be in another domain."""
    if "id" not in given and not ("name" in given and given.get("domain")):
        raise bad_field(field, "given an id, or a name and a domain")
    if any(value.lower() != views.DOMAIN["id"] for value in given.get("domain", {}).values()):
        return None
    return {"id": given["id"]} if "id" in given else {"name": given["name"]}


ROUTES = [
    Route(
        "POST",
        "/v3/auth/tokens",
        PUBLIC,
        issue,
        status=201,
        body=_LOG_IN,
        query=["nocatalog"],
        load=Load.BATCHED,
    ),
    Route("GET", "/v3/auth/tokens", "identity:validate_token", validate, query=["nocatalog"]),
    Route("HEAD", "/v3/auth/tokens", "identity:check_token", validate, query=["nocatalog"]),
    Route("DELETE", "/v3/auth/tokens", "identity:revoke_token", revoke, status=204),
    Route("GET", "/v3/auth/catalog", "identity:get_auth_catalog", show_catalog),
]
