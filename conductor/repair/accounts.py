"""Repairing who has access to a project."""

from conductor.repair.steps import RepairAction, RepairStep
from hostler.ledger import application_credentials, user_groups
from hostler.ledger.session import Transaction


def revoke_access(tx: Transaction, project_id: str) -> list[RepairStep]:
    user_groups.remove_orphaned_grants(tx, project_id)
    application_credentials.delete_too_wide(tx, project_id=project_id)
    return RepairAction.REVOKE_ACCESS.done(
        f"Removed from project {project_id} the roles of groups that are gone, and the "
        "application credentials with a role that their user lacks."
    )
