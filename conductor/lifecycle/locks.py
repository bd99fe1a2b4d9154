"""A locked server takes changes from admins alone."""

from hostler.model.errors import Conflict
from hostler.model.servers import Server


def check_unlocked(server: Server, by_admin: bool) -> None:
    if server.locked_by is not None and not by_admin:
        raise Conflict(f"Instance {server.id} is locked.")
