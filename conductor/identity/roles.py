"""Roles, and which user has which in which project.

Five are built in. An operator adds others for policy rules to name.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

from msgspec.structs import replace

from conductor.context import Context, read, snapshot
from conductor.identity.accounts import changing, find_project, find_user
from conductor.policy import ANY
from hostler.ledger import identity
from hostler.ledger.session import Reader
from hostler.model.errors import Conflict, NotFound
from hostler.model.identity import ROLES, Grant, Role, with_implied
from hostler.runtime import timeslice

MOST_ROLES = 16  # of one user in one project: a token carries them all

# Any other could give a manager more than it has: a policy file may name custom roles.
_PLAIN_ROLES = ("member", "reader")
_PAIRS_AT_ONCE = 500
_NOT_GRANTED = "The user has not been given that role in that project."


def fixed_id(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:32]


BUILT_IN_ROLES = [Role(id=fixed_id(name), name=name) for name in ROLES]


def search(context: Context) -> list[Role]:
    with read(context) as db:
        return all_roles(db)


def get(context: Context, role_id: str) -> Role:
    with read(context) as db:
        return _find(db, role_id)


def create(context: Context, name: str, description: str | None) -> Role:
    role = Role(id=fixed_id(name), name=name, description=description)
    with changing(context) as tx:
        for other in all_roles(tx):
            if other.name.lower() == name.lower():  # to a policy rule, Admin is admin
                raise Conflict(f"There is already a role named {other.name}.")
        identity.add_role(tx, role)
    return role


def delete(context: Context, role_id: str) -> None:
    with changing(context) as tx:
        role = _find(tx, role_id)
        if role.name in ROLES:
            raise Conflict(f"The role {role.name} is built in, and cannot be deleted.")
        identity.delete_role(tx, role.name)


def assignments(
    context: Context,
    wanted: dict[str, str],
    after: Sequence[str],
    effective: bool,
    with_names: bool,
) -> Iterator[tuple[Grant, Mapping[str, str]]]:
    """Each with the names of users and projects, by id.

    `after` is a project, a user and a role. The list goes on with that pair's other roles.
    """
    context.require(context.rule, wanted.get("project_id", ANY), wanted.get("user_id", ANY))
    project_id, user_id, role = after
    with snapshot(context) as db:
        grants = identity.find_grants(db, user_id=user_id, project_id=project_id)
        if any(wanted[field] != getattr(each, field) for each in grants for field in wanted):
            grants = []
        shown = [grant for grant in _in_order(grants, effective) if grant.role > role]
        names = identity.names_in(db, shown) if with_names else {}
    while True:
        yield from ((grant, names) for grant in shown)
        with snapshot(context) as db:
            grants = identity.grants_after(db, (project_id, user_id), _PAIRS_AT_ONCE, **wanted)
            names = identity.names_in(db, grants) if with_names else {}
        if not grants:
            return
        user_id, project_id = grants[-1].user_id, grants[-1].project_id
        shown = _in_order(grants, effective)
        timeslice.pause()


def granted(context: Context, project_id: str, user_id: str) -> list[Role]:
    with read(context) as db:
        owner = _owner(context, db, project_id, user_id)
        held = {grant.role for grant in identity.find_grants(db, **owner)}
        return [role for role in all_roles(db) if role.name in held]


def check_grant(context: Context, project_id: str, user_id: str, role_id: str) -> None:
    held = granted(context, project_id, user_id)
    if get(context, role_id) not in held:
        raise NotFound(_NOT_GRANTED)


def grant(context: Context, project_id: str, user_id: str, role_id: str) -> None:
    with changing(context) as tx:
        owner = _owner(context, tx, project_id, user_id)
        identity.grant(tx, **owner, role=_to_change(context, tx, owner, role_id))
        if len(identity.find_grants(tx, **owner)) > MOST_ROLES:
            raise Conflict(f"A user may have {MOST_ROLES} roles at most in one project.")


def revoke(context: Context, project_id: str, user_id: str, role_id: str) -> None:
    with changing(context) as tx:
        owner = _owner(context, tx, project_id, user_id)
        if not identity.remove_grants(tx, **owner, role=_to_change(context, tx, owner, role_id)):
            raise NotFound(_NOT_GRANTED)


def all_roles(db: Reader) -> list[Role]:
    return [*BUILT_IN_ROLES, *identity.added_roles(db)]


def _find(db: Reader, role_id: str) -> Role:
    for role in all_roles(db):
        if role.id == role_id:
            return role
    raise NotFound(f"Could not find role: {role_id}.")


def _to_change(context: Context, db: Reader, owner: dict[str, str], role_id: str) -> str:
    context.log_fields["role"] = role = _find(db, role_id).name
    if role not in _PLAIN_ROLES:
        context.require(f"{context.rule}:any_role", **owner)
    return role


def _owner(context: Context, db: Reader, project_id: str, user_id: str) -> dict[str, str]:
    find_project(context, db, project_id, user_id)
    find_user(context, db, user_id, project_id)
    return {"project_id": project_id, "user_id": user_id}


def _in_order(grants: list[Grant], effective: bool) -> list[Grant]:
    """Each pair's roles are in Python's order, since a marker is compared here."""
    if effective:
        implied = (replace(g, id=0, role=role) for g in grants for role in with_implied([g.role]))
        grants = list(dict.fromkeys(implied))
    pairs = groupby(grants, attrgetter("user_id", "project_id"))
    return [grant for _, alike in pairs for grant in sorted(alike, key=attrgetter("role"))]
