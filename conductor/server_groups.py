"""Server groups."""

import secrets
from collections.abc import Iterator

from conductor.context import Context, read, transaction, walk
from conductor.group_members import Asker
from conductor.policy import READER, define
from conductor.quotas import default_limits
from conductor.servers import queries
from hostler.ledger import quotas, server_groups
from hostler.ledger.session import Reader
from hostler.model.errors import NotFound
from hostler.model.ids import time_ordered_id
from hostler.model.quotas import UNLIMITED, allowance
from hostler.model.server_groups import Group, GroupPolicy, Scope

MOST_GROUPS = 10_000  # of a project that has no quota of them
SHOW_RULE = define("os_compute_api:os-server-groups:show", READER)
_NAME_A_HOST_RULE = "os_compute_api:os-migrate-server:migrate_live:host"

WithMembers = tuple[Group, list[str]]


def search(context: Context, all_projects: bool, skip: int, marker: str) -> Iterator[WithMembers]:
    project_id, user_id = context.listed_owner(SHOW_RULE, all_projects)

    def read_page(db: Reader, last: WithMembers | None, most: int) -> list[WithMembers]:
        offset, after = (0, last[0].id) if last else (skip, marker)
        some = server_groups.page(db, project_id, offset, most, after, user_id)
        members = server_groups.members(db, [group.id for group in some])
        return [(group, members[group.id]) for group in some]

    return walk(context, read_page)


def get(context: Context, group_id: str) -> WithMembers:
    with read(context) as db:
        return _find(context, db, group_id), server_groups.members(db, [group_id])[group_id]


def create(
    context: Context, name: str, policy: GroupPolicy, scope: Scope, max_server_per_host: int | None
) -> Group:
    with transaction(context) as tx:
        _check_quota(context, tx)
        group = Group(
            id=time_ordered_id(tx.now, secrets.randbits(62)),
            name=name,
            project_id=context.caller.project_id,
            user_id=context.caller.user_id,
            policy=policy,
            max_server_per_host=max_server_per_host,
            scope=scope,
        )
        server_groups.add(tx, group)
    return group


def delete(context: Context, group_id: str) -> None:
    with transaction(context) as tx:
        server_groups.delete(tx, _find(context, tx, group_id).id)


def add_member(context: Context, group_id: str, server_id: str) -> None:
    context.manager.group_members.add(*_authorized(context, group_id, server_id))


def remove_member(context: Context, group_id: str, server_id: str) -> None:
    context.manager.group_members.remove(*_authorized(context, group_id, server_id))


def _authorized(context: Context, group_id: str, server_id: str) -> tuple[Asker, str, str]:
    """The route's rule is for the server. The group need only be seen, as in a create."""
    with read(context) as db:
        group = server_groups.get_many(db, [group_id]).get(group_id)
        if group is None or not context.may(SHOW_RULE, group.project_id, group.user_id):
            raise NotFound(f"Server group {group_id} could not be found.")
        server = queries.find(context, db, server_id)
    names_hosts = context.may(_NAME_A_HOST_RULE, *server.owner)
    return Asker(context.caller, context.is_admin, names_hosts), group.id, server.id


def _find(context: Context, db: Reader, group_id: str) -> Group:
    group = server_groups.get_many(db, [group_id]).get(group_id)
    return context.authorized(group, SHOW_RULE, f"Server group {group_id}")


def _check_quota(context: Context, db: Reader) -> None:
    project_id, _ = owner = context.caller.project_id, context.caller.user_id
    of_project, of_user = quotas.project_and_user_limits(db, [owner], default_limits(context.conf))
    limits = of_project[project_id]
    if limits["server_groups"] == UNLIMITED:
        limits = {"server_groups": MOST_GROUPS}
    allowance(limits, "server_groups", server_groups.count(db, project_id), 1, 1, 1)
    allowance(
        of_user[owner], "server_groups", server_groups.count(db, *owner), 1, 1, 1, by_user=True
    )
