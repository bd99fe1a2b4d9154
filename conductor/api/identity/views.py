"""Identity's bodies."""

import hashlib
from collections.abc import Mapping, Sequence

from conductor.api.framework.routes import Json, Request
from conductor.api.framework.wire import precise_time
from hostler.auth.tokens import Token
from hostler.model.identity import ROLES, Grant, Project, Role, User

DOMAIN = {"id": "default", "name": "Default"}

_CATALOG = (
    ("identity", "keystone", "/identity/v3"),
    ("compute", "nova", "/compute/v2.1"),
    ("image", "glance", "/image"),
)


def fixed_id(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:32]


BUILT_IN_ROLES = [Role(id=fixed_id(name), name=name) for name in ROLES]


def _self_link(request: Request, collection: str, item_id: str) -> Json:
    return {"self": f"{request.service_url}/v3/{collection}/{item_id}"}


def listing(request: Request, key: str, items: Sequence[object]) -> Json:
    url = request.base_url + request.environ["PATH_INFO"]
    return {key: items, "links": {"self": url, "previous": None, "next": None}}


def domain(request: Request) -> Json:
    links = _self_link(request, "domains", DOMAIN["id"])
    return {**DOMAIN, "description": "The one domain", "enabled": True, "tags": [], "links": links}


def role(request: Request, shown: Role) -> Json:
    return {
        "id": shown.id,
        "name": shown.name,
        "description": shown.description,
        "domain_id": None,
        "options": {},
        "links": _self_link(request, "roles", shown.id),
    }


def assignment(request: Request, grant: Grant, names: Mapping[str, str]) -> Json:
    """`names` is by id, and empty unless names were asked for."""

    def part(item_id: str) -> Json:
        return {"id": item_id} | ({"name": names[item_id], "domain": DOMAIN} if names else {})

    role_id = fixed_id(grant.role)
    path = f"projects/{grant.project_id}/users/{grant.user_id}/roles/{role_id}"
    return {
        "role": {"id": role_id} | ({"name": grant.role} if names else {}),
        "user": part(grant.user_id),
        "scope": {"project": part(grant.project_id)},
        "links": {"assignment": f"{request.service_url}/v3/{path}"},
    }


def project(request: Request, shown: Project) -> Json:
    return {
        "id": shown.id,
        "name": shown.name,
        "description": shown.description,
        "enabled": shown.enabled,
        "domain_id": DOMAIN["id"],
        "parent_id": DOMAIN["id"],
        "is_domain": False,
        "tags": [],
        "options": {},
        "links": _self_link(request, "projects", shown.id),
    }


def user(request: Request, shown: User) -> Json:
    optional = {
        "default_project_id": shown.default_project_id,
        "description": shown.description,
        "email": shown.email,
    }
    return {
        "id": shown.id,
        "name": shown.name,
        "enabled": shown.enabled,
        "domain_id": DOMAIN["id"],
        "password_expires_at": None,
        "options": {},
        "links": _self_link(request, "users", shown.id),
    } | {name: value for name, value in optional.items() if value is not None}


def catalog(request: Request) -> list[Json]:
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


def token(request: Request, shown: Token, holder: User, scope: Project | None) -> Json:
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
            body["catalog"] = catalog(request)
    return {"token": body}
