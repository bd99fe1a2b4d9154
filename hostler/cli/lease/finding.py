"""The leases that a user asks about."""

from hostler.cli.client import Client
from hostler.cli.lookup import UUID, Item, choose, list_all


def leases(client: Client, *, closed: bool = False, all_projects: bool = False) -> list[Item]:
    """Closed ones, then those that run, then reservations by start, then the queue in its order."""
    query = {"all": "true" if closed else None, "all_projects": "true" if all_projects else None}
    return sorted(list_all(client.compute, "/leases", "leases", **query), key=_order)


def path_of(client: Client, given: str) -> str:
    """A name stands for a closed lease only if no open one has it."""
    if UUID.fullmatch(given):
        return f"/leases/{given.lower()}"
    found = leases(client)
    if not any(lease["name"] == given for lease in found):
        found = leases(client, closed=True)
    return f"/leases/{choose('lease', given, found)}"


def _order(lease: Item) -> tuple[int, int, str, str]:
    stages = {"running": 1, "vacating": 1, "reserved": 2, "pending": 4}
    stage = 0 if lease["closed_at"] else stages.get(lease["state"], 3)
    start = lease["expected_start"] or lease["started_at"] or lease["created_at"]
    return stage, lease["position"] or 0, start, lease["id"]
