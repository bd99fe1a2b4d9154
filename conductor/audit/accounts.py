"""Nobody keeps access to a project through something that is gone."""

from collections.abc import Iterator

from conductor.audit.violations import Violation, grouped, violation
from hostler.ledger.audit import AccessRows, GroupGrantRow, UserGrantRow
from hostler.model.identity import with_implied


def check(rows: AccessRows) -> Iterator[Violation]:
    for grant in rows.group_grants:
        if grant.group_id not in rows.group_ids:
            yield violation(
                "access-leaked",
                f"Group {grant.group_id} is gone, but has the role {grant.role} in project "
                f"{grant.project_id}.",
                project=grant.project_id,
            )
    own = grouped(((each.user_id, each.project_id), each.role) for each in rows.user_grants)
    shared = grouped(((each.group_id, each.project_id), each.role) for each in rows.group_grants)
    joined = grouped((each.user_id, each.group_id) for each in rows.members)
    for credential in rows.credentials:
        user_id, project_id = credential.user_id, credential.project_id
        of_groups = [role for id_ in joined[user_id] for role in shared.get((id_, project_id), ())]
        if lost := set(credential.roles) - with_implied([*own[user_id, project_id], *of_groups]):
            yield violation(
                "access-leaked",
                f"Application credential {credential.id} has roles that user {user_id} lacks in "
                f"project {project_id}: {', '.join(sorted(lost))}.",
                project=project_id,
            )


def of_admins(rows: AccessRows) -> set[str]:
    """The projects in which someone is an admin."""
    grants: list[UserGrantRow | GroupGrantRow] = [*rows.user_grants, *rows.group_grants]
    return {grant.project_id for grant in grants if grant.role == "admin"}
