"""Key pairs, which belong to a user and not to a project."""

from functools import partial

from conductor import keypairs
from conductor.api.compute.quota_figures import limits_of
from conductor.api.framework import fields, paging, wire
from conductor.api.framework.routes import Json, Reply, Request, Route
from hostler.ledger import keypairs as ledger_keypairs
from hostler.ledger.session import Reader
from hostler.model.errors import Conflict, NotFound, unknown_marker
from hostler.model.keypairs import KeyPair, KeyType
from hostler.model.quotas import allowance
from hostler.runtime import green

MOST_KEY_LENGTH = 16_384


def _create_body(version: int) -> fields.Schema:
    signs, named = (" _@.-", "spaces, @, ., _ or -") if version >= 92 else (" _-", "spaces, _ or -")
    name = fields.matching(
        f"(?! )[A-Za-z0-9{signs}]+(?<! )",
        f"1 to 255 letters, digits, {named}, with no space at either end",
    )
    pair = {"name": name, "public_key": fields.text(0, MOST_KEY_LENGTH)}
    if version >= 2:
        pair["type"] = fields.choice(*(each.value for each in KeyType))
    if version >= 10:
        pair["user_id"] = fields.text(1, 64)
    required = ["name", "public_key"] if version >= 92 else ["name"]
    return fields.wrapped("keypair", fields.record(pair, required))


def index(request: Request) -> Json:
    user_id, marker = _queried_user(request), request.query.text("marker")
    with request.ledger.read() as db:
        after = None if marker is None else ledger_keypairs.get(db, user_id, marker)
        if marker is not None and after is None and request.version >= 35:
            raise unknown_marker(marker)
        found = paging.walk(partial(ledger_keypairs.page, db, user_id), after)
        entries = ((pair.name, {"keypair": _view(request, pair)}) for pair in found)
        return paging.listing(request, "keypairs", entries, paged=request.version >= 35)


def show(request: Request) -> Json:
    with request.ledger.read() as db:
        pair = ledger_keypairs.get(db, _queried_user(request), request.path["name"])
    if pair is None:
        raise _not_found(request)
    more = {
        "id": pair.id,
        "user_id": pair.user_id,
        "created_at": wire.precise_time(pair.created_at),
    }
    never = {"updated_at": None, "deleted_at": None, "deleted": False}
    return {"keypair": _view(request, pair) | more | never}


def create(request: Request) -> Reply:
    given = request.body["keypair"]
    user_id, kind = _user(request, given.get("user_id")), KeyType(given.get("type", KeyType.SSH))
    more = {"user_id": user_id}
    if "public_key" in given:
        public_key = keypairs.cleaned(given["public_key"])
    else:
        with request.ledger.read() as db:  # a refusal should not cost a key
            _check_room(request, db, user_id, given["name"])
        public_key, more["private_key"] = green.blocking(keypairs.generate, kind, user_id)
    pair = KeyPair(
        user_id=user_id,
        name=given["name"],
        type=kind,
        public_key=public_key,
        fingerprint=keypairs.fingerprint(kind, public_key),
        created_at=request.ledger.clock(),
    )
    with request.ledger.transaction() as tx:
        _check_room(request, tx, user_id, pair.name)
        ledger_keypairs.add(tx, pair)
    return Reply(
        {"keypair": _view(request, pair) | more}, status=201 if request.version >= 2 else 200
    )


def delete(request: Request) -> Reply:
    user_id = _queried_user(request)
    if not request.ledger.write(
        lambda tx: ledger_keypairs.delete(tx, user_id, request.path["name"])
    ):
        raise _not_found(request)
    return Reply(status=204 if request.version >= 2 else 202)


def _check_room(request: Request, db: Reader, user_id: str, name: str) -> None:
    if ledger_keypairs.get(db, user_id, name):
        raise Conflict(f"Key pair '{name}' already exists.")
    limits = limits_of(request, db, request.caller.project_id, user_id)
    allowance(limits, "key_pairs", ledger_keypairs.count(db, user_id), each=1, least=1, most=1)


def _queried_user(request: Request) -> str:
    return _user(request, request.query.text("user_id") if request.version >= 10 else None)


def _user(request: Request, asked: str | None) -> str:
    user_id = asked or request.caller.user_id
    request.require(request.rule, user_id=user_id)
    return user_id


def _not_found(request: Request) -> NotFound:
    return NotFound(f"Key pair {request.path['name']} could not be found.")


def _view(request: Request, pair: KeyPair) -> Json:
    view = {"name": pair.name, "public_key": pair.public_key, "fingerprint": pair.fingerprint}
    return view | {"type": pair.type} if request.version >= 2 else view


def _owner_query(version: int) -> list[str]:
    return ["user_id"] if version >= 10 else []


def _list_query(version: int) -> list[str]:
    return [*_owner_query(version), *(paging.PARAMETERS if version >= 35 else ())]


_RULE = "os_compute_api:os-keypairs"
_ALL = "/os-keypairs"
_ONE = _ALL + "/{name}"

ROUTES = [
    Route("GET", _ALL, f"{_RULE}:index", index, query=_list_query, tolerant=True),
    Route("POST", _ALL, f"{_RULE}:create", create, body=_create_body),
    Route("GET", _ONE, f"{_RULE}:show", show, query=_owner_query, tolerant=True),
    Route("DELETE", _ONE, f"{_RULE}:delete", delete, query=_owner_query, tolerant=True),
]
