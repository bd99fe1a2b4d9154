"""Which copies of a guest a returning host must remove, where the ledger has lost track of it."""

from collections.abc import Collection

from conductor.repair.evidence import Evidence
from conductor.repair.steps import Done, Mend
from hostler.ledger import hosts
from hostler.ledger.servers import addresses, leftovers
from hostler.ledger.session import Transaction
from hostler.model.guests import Operation, Power, ServerCommand
from hostler.model.servers import Server


def drop_outdated(tx: Transaction, name: str, evidence: Evidence) -> list[Done]:
    """The host has had a newer command for the server, and would ignore these for ever."""
    answer = evidence.of_host(name)
    outdated = [
        command
        for command in leftovers.on_hosts(tx, [name])
        if command.server_id in answer and answer[command.server_id].generation > command.generation
    ]
    leftovers.drop(tx, outdated)
    ids = [command.server_id for command in outdated]
    addresses.release_left_behind(tx, ids)
    message = "{} no longer has the old copy of server {} that it was to remove."
    return [Done(Mend.DROP_LEFTOVER, message.format(name, id_), [id_], [name]) for id_ in ids]


def mark_evacuated(
    tx: Transaction, server: Server, homes: Collection[str], evidence: Evidence
) -> list[Done]:
    """For an evacuation on shared storage that the ledger did not see to its end.

    Both guests have the same disks, so no data goes with the one on the forced-down host.
    """
    known = hosts.get_many(tx, homes).values()
    gone = [host for host in known if host.forced_down]
    if len(known) != len(homes) or len(gone) != 1 or len(homes) != 2:
        return []
    (old,), (new,) = gone, [host for host in known if not host.forced_down]
    if not new.inventory.storage or old.inventory.storage != new.inventory.storage:
        return []
    running = evidence.of(new.name, server.id, server)
    if running.power is not Power.RUNNING or (
        old.heard and evidence.of(old.name, server.id, server).generation >= running.generation
    ):
        return []
    removal = ServerCommand(
        host=old.name,
        server_id=server.id,
        generation=running.generation,
        operation=Operation.DISCARD,
        request_id=server.request_id,
    )
    leftovers.add(tx, [removal])
    message = (
        f"Server {server.id} was evacuated to {new.name}. {old.name} will remove its old guest, "
        "and keep the disks, which they share."
    )
    return [Done(Mend.MARK_EVACUATED, message, [server.id], [old.name, new.name])]
