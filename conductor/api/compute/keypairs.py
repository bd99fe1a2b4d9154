"""Key pairs."""

from conductor import keypairs
from conductor.api.framework import fields, paging, wire
from conductor.api.framework.routes import Json, Reply, Request, Route
from conductor.policy import ADMIN, SELF, family
from hostler.model.keypairs import KeyPair, KeyType

MOST_KEY_LENGTH = 16_384


def _create_body(version: int) -> fields.Schema:
    signs, named = (" _@.-", "spaces, @, ., _ or -") if version >= 92 else (" _-", "spaces, _ or -")
    name = fields.matching(
        f"(?! )[A-Za-z0-9{signs}]+(?<! )",
        f"1 to 255 letters, digits, {named}, with no space at either end",
    )
    pair = {
        "name": name,
        "public_key": fields.text(0, MOST_KEY_LENGTH),
        "type": fields.since(2, fields.choice(*(each.value for each in KeyType))),
        "user_id": fields.since(10, fields.text(1, 64)),
    }
    required = ["name", "public_key"] if version >= 92 else ["name"]
    return fields.wrapped("keypair", fields.record(pair, required))


def index(request: Request) -> Json:
    paged = request.version >= 35
    found = keypairs.search(request, _user(request), request.query.text("marker"), paged)
    entries = ((pair.name, {"keypair": _view(request, pair)}) for pair in found)
    return paging.listing(request, "keypairs", entries, paged)


def show(request: Request, name: str) -> Json:
    pair = keypairs.get(request, _user(request), name)
    more = {
        "id": pair.id,
        "user_id": pair.user_id,
        "created_at": wire.precise_time(pair.created_at),
    }
    never = {"updated_at": None, "deleted_at": None, "deleted": False}
    return {"keypair": _view(request, pair) | more | never}


def create(request: Request) -> Reply:
    given = request.body["keypair"]
    user_id, kind = given.get("user_id", request.caller.user_id), KeyType(given.get("type", "ssh"))
    pair, private = keypairs.create(request, user_id, given["name"], kind, given.get("public_key"))
    view = (
        _view(request, pair) | {"user_id": user_id} | ({"private_key": private} if private else {})
    )
    return Reply({"keypair": view}, status=201 if request.version >= 2 else 200)


def delete(request: Request, name: str) -> Reply:
    keypairs.delete(request, _user(request), name)
    return Reply(status=204 if request.version >= 2 else 202)


def _user(request: Request) -> str:
    asked = request.query.text("user_id") if request.version >= 10 else None
    return asked or request.caller.user_id


def _view(request: Request, pair: KeyPair) -> Json:
    view = {"name": pair.name, "public_key": pair.public_key, "fingerprint": pair.fingerprint}
    return view | {"type": pair.type} if request.version >= 2 else view


_rule = family("os_compute_api:os-keypairs")
_READER, _MEMBER = (f"(role:{role} and {SELF}) or {ADMIN}" for role in ("reader", "member"))
_OWNER, _PAGE = {"user_id": 10}, dict.fromkeys(paging.PARAMETERS, 35)
_ALL, _ONE = "/os-keypairs", "/os-keypairs/{name}"

ROUTES = [
    Route("GET", _ALL, _rule("index", _READER), index, query=_OWNER | _PAGE, tolerant=True),
    Route("POST", _ALL, _rule("create", _MEMBER), create, body=_create_body),
    Route("GET", _ONE, _rule("show", _READER), show, query=_OWNER, tolerant=True),
    Route("DELETE", _ONE, _rule("delete", _MEMBER), delete, query=_OWNER, tolerant=True),
]
