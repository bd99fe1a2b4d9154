"""Figures that are copies or sums of other rows."""

from conductor.repair.steps import Done, Mend
from hostler.ledger import aggregates, hosts
from hostler.ledger.backup import holds
from hostler.ledger.session import Transaction
from hostler.model.aggregates import merge
from hostler.model.quotas import Usage


def recount_host(tx: Transaction, name: str) -> list[Done]:
    if not holds.recount_host(tx, name):
        return []
    return [Done(Mend.RECOUNT_HOST, f"Added up the claims on {name} again.", hosts=[name])]


def relabel_host(tx: Transaction, name: str) -> list[Done]:
    host = hosts.get_many(tx, [name]).get(name)
    if host is None:
        return []
    joined = aggregates.get_many(tx, aggregates.of_hosts(tx, [name])[name])
    hosts.set_labels(tx, [(host, merge(each.metadata for each in joined.values()))])
    message = f"Set the zone, metadata and capacity of {name} from its inventory and aggregates."
    return [Done(Mend.RELABEL_HOST, message, hosts=[name])]


def recount_project(tx: Transaction, project_id: str) -> list[Done]:
    return [
        Done(
            Mend.RECOUNT_QUOTA,
            f"User {user_id} of project {project_id} is now charged {_spelt(after)}, "
            f"and not {_spelt(before)}.",
        )
        for user_id, (before, after) in holds.recount_project(tx, project_id).items()
    ]


def _spelt(usage: Usage) -> str:
    return f"{usage.instances} instances, {usage.cores} cores and {usage.ram} MiB"
