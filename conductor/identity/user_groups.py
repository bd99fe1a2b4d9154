"""Groups of users. Each member has the roles that were given to the group."""

import uuid
from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from conductor.context import Context, read
from conductor.identity.accounts import Fields, changing, find_group, find_user, search_by_name
from conductor.identity.roles import check_role_count
from conductor.policy import ANY
from hostler.ledger import application_credentials, identity, user_groups
from hostler.model.errors import Conflict, NotFound
from hostler.model.identity import User, UserGroup

MOST_GROUPS = 100  # of one user

_NOT_A_MEMBER = "The user is not a member of that group."


def search(context: Context, equal: Fields, marker: str | None) -> Iterator[UserGroup]:
    """A manager gets its project's groups, or the one of a given name, which it may wish to add."""
    whole = context.may(context.rule, ANY) or "name" in equal
    find = partial(user_groups.find, in_project=None if whole else context.caller.project_id)
    return search_by_name(context, find, equal, marker)


def groups_of(
    context: Context, user_id: str, equal: Fields, marker: str | None
) -> Iterator[UserGroup]:
    with read(context) as db:
        find_user(context, db, user_id)
    return search_by_name(context, partial(user_groups.find, of_user=user_id), equal, marker)


def get(context: Context, group_id: str) -> UserGroup:
    with read(context) as db:
        return find_group(db, group_id)


def save(context: Context, group_id: str | None, changes: Fields) -> UserGroup:
    """With no id, it is a new one."""
    with changing(context) as tx:
        blank = UserGroup(id=uuid.uuid4().hex, name="")
        old = blank if group_id is None else find_group(tx, group_id)
        group = replace(old, **changes)
        if group.name != old.name and user_groups.find(tx, name=group.name):
            raise Conflict(f"There is already a group named {group.name}.")
        (user_groups.add if old is blank else user_groups.save)(tx, group)
    return group


def delete(context: Context, user_group_id: str) -> None:
    with changing(context) as tx:
        group = find_group(tx, user_group_id)
        if user_groups.remove_grants(tx, group_id=group.id):
            application_credentials.delete_too_wide(tx, in_group=group.id)
        user_groups.delete(tx, group.id)


def members(context: Context, group_id: str, equal: Fields, marker: str | None) -> Iterator[User]:
    find = partial(identity.find_users, in_group=get(context, group_id).id)
    return search_by_name(context, find, equal, marker)


def check_member(context: Context, user_group_id: str, user_id: str) -> None:
    with read(context) as db:
        user, group = find_user(context, db, user_id), find_group(db, user_group_id)
        if not user_groups.count_members(db, group_id=group.id, user_id=user.id):
            raise NotFound(_NOT_A_MEMBER)


def add_member(context: Context, user_group_id: str, user_id: str) -> None:
    with changing(context) as tx:
        user, group = find_user(context, tx, user_id), find_group(tx, user_group_id)
        user_groups.add_member(tx, group.id, user.id)
        if user_groups.count_members(tx, user_id=user.id) > MOST_GROUPS:
            raise Conflict(f"A user may be in {MOST_GROUPS} groups at most.")
        check_role_count(tx, holder_id=user.id)


def remove_member(context: Context, user_group_id: str, user_id: str) -> None:
    with changing(context) as tx:
        user, group = find_user(context, tx, user_id), find_group(tx, user_group_id)
        if not user_groups.remove_member(tx, group.id, user.id):
            raise NotFound(_NOT_A_MEMBER)
        application_credentials.delete_too_wide(tx, user_id=user.id)
