"""Roles, and which user or group has which in which project.

Five are built in. An operator adds others for policy rules to name.
"""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from operator import attrgetter

from conductor.context import Context, read, snapshot
from conductor.identity.accounts import changing, find_group, find_project, find_user
from conductor.policy import ANY
from hostler.ledger import application_credentials, assignments, identity, user_groups
from hostler.ledger.assignments import EFFECTIVE, GIVEN
from hostler.ledger.session import Reader
from hostler.model.errors import Conflict, NotFound
from hostler.model.identity import ROLES, Assignment, Role, with_implied
from hostler.runtime import timeslice

MOST_ROLES = 16  # of one user in one project: a token carries them all

# Any other could give a manager more than it has: a policy file may name custom roles.
_PLAIN_ROLES = ("member", "reader")
_PAIRS_AT_ONCE = 500
_NOT_GRANTED = "The user or group has not been given that role in that project."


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
        application_credentials.delete_too_wide(tx)


def search_assignments(
    context: Context,
    wanted: dict[str, str],
    after: Sequence[str],
    effective: bool,
    with_names: bool,
) -> Iterator[tuple[Assignment, Mapping[str, str]]]:
    """Each with the names of users, groups and projects, by id.

    `wanted` may have a `project_id`, and a `user_id` or a `group_id`. `after` is a project, a
    holder and a role. The list goes on with that pair's other roles.
    """
    context.require(context.rule, wanted.get("project_id", ANY), wanted.get("user_id", ANY))
    source, equal = EFFECTIVE if effective else GIVEN, dict(wanted)
    if "user_id" in equal:
        equal |= {"holder_id": equal.pop("user_id")} | ({} if effective else {"group_id": ""})
    elif "group_id" in equal:
        equal["holder_id"] = equal["group_id"]
    project_id, holder_id, role = after
    with snapshot(context) as db:
        held = assignments.find(db, source, project_id=project_id, holder_id=holder_id)
        held = [each for each in held if equal.items() <= each._asdict().items()]
        shown = [each for each in _in_order(held, effective) if each.role > role]
        names = identity.names_in(db, shown) if with_names else {}
    while True:
        yield from ((each, names) for each in shown)
        with snapshot(context) as db:
            held = assignments.page(db, source, (project_id, holder_id), _PAIRS_AT_ONCE, **equal)
            names = identity.names_in(db, held) if with_names else {}
        if not held:
            return
        project_id, holder_id = held[-1].project_id, held[-1].holder_id
        shown = _in_order(held, effective)
        timeslice.pause()


# In these four, `holder` is a `user_id` or a `user_group_id`.


def granted(context: Context, project_id: str, **holder: str) -> list[Role]:
    with read(context) as db:
        holder_id = _check_holder(context, db, project_id, **holder)
        given = assignments.find(db, GIVEN, project_id=project_id, holder_id=holder_id)
        return [role for role in all_roles(db) if role.name in {each.role for each in given}]


def check_grant(context: Context, project_id: str, role_id: str, **holder: str) -> None:
    held = granted(context, project_id, **holder)
    if get(context, role_id) not in held:
        raise NotFound(_NOT_GRANTED)


def grant(context: Context, project_id: str, role_id: str, **holder: str) -> None:
    user_id = holder.get("user_id")
    with changing(context) as tx:
        holder_id = _check_holder(context, tx, project_id, **holder)
        role = _to_change(context, tx, project_id, user_id, role_id)
        (identity.grant if user_id else user_groups.grant)(tx, holder_id, project_id, role)
        check_role_count(tx, project_id=project_id, **({"holder_id": user_id} if user_id else {}))


def revoke(context: Context, project_id: str, role_id: str, **holder: str) -> None:
    user_id = holder.get("user_id")
    with changing(context) as tx:
        holder_id = _check_holder(context, tx, project_id, **holder)
        which = {
            "project_id": project_id,
            "role": _to_change(context, tx, project_id, user_id, role_id),
        }
        if user_id:
            removed = identity.remove_grants(tx, user_id=holder_id, **which)
        else:
            removed = user_groups.remove_grants(tx, group_id=holder_id, **which)
        if not removed:
            raise NotFound(_NOT_GRANTED)
        whose = {"user_id" if user_id else "in_group": holder_id}
        application_credentials.delete_too_wide(tx, project_id=project_id, **whose)


def check_role_count(db: Reader, **equal: str) -> None:
    """Of those effective assignments. Most clouds have too few roles to need the count."""
    could_exceed = len(all_roles(db)) > MOST_ROLES
    if could_exceed and assignments.any_user_has_more_roles(db, MOST_ROLES, **equal):
        raise Conflict(
            f"A user may have {MOST_ROLES} roles at most in one project, those of groups included."
        )


def all_roles(db: Reader) -> list[Role]:
    return [*BUILT_IN_ROLES, *identity.added_roles(db)]


def _find(db: Reader, role_id: str) -> Role:
    for role in all_roles(db):
        if role.id == role_id:
            return role
    raise NotFound(f"Could not find role: {role_id}.")


def _to_change(
    context: Context, db: Reader, project_id: str, user_id: str | None, role_id: str
) -> str:
    context.log_fields["role"] = role = _find(db, role_id).name
    if role not in _PLAIN_ROLES:
        context.require(f"{context.rule}:any_role", project_id, user_id or ANY)
    return role


def _check_holder(
    context: Context, db: Reader, project_id: str, user_id: str = "", user_group_id: str = ""
) -> str:
    """Gives the holder's id."""
    find_project(context, db, project_id, user_id or ANY)
    if user_group_id:
        return find_group(db, user_group_id).id
    return find_user(context, db, user_id, project_id).id


def _in_order(held: list[Assignment], effective: bool) -> list[Assignment]:
    """Each pair's roles are in Python's order, since a marker is compared here."""
    if effective:
        held = [each._replace(role=role) for each in held for role in with_implied([each.role])]
    pairs = groupby(held, attrgetter("project_id", "holder_id"))
    return [each for _, alike in pairs for each in assignments.one_for_each_role(list(alike))]
