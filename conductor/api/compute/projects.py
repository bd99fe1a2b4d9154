"""Whether an ID that an admin gives names a project."""

from conductor.api.framework.routes import Request
from hostler.ledger import identity
from hostler.ledger.session import Reader

_MOST_ID_CHARACTERS = 64


def is_project(request: Request, db: Reader, project_id: str) -> bool:
    """Keystone's projects are not in the ledger, so there any well-formed ID will do."""
    if request.backend.keystone:
        return 0 < len(project_id) <= _MOST_ID_CHARACTERS and project_id.isprintable()
    return bool(identity.find_projects(db, id=project_id))
