"""Letting a host take new servers again, once the ledger has all its guests."""

from conductor.repair.evidence import Evidence, require_all_back
from conductor.repair.servers import Mender
from conductor.repair.steps import Done, Mend, Unsafe
from hostler.ledger import servers
from hostler.ledger.backup import holds
from hostler.ledger.servers import guests, leftovers
from hostler.ledger.session import Transaction


def record_rebuilds(tx: Transaction, name: str, evidence: Evidence, mender: Mender) -> list[Done]:
    answer = evidence.of_host(name)
    done = []
    for server in servers.on_hosts(tx, [name]):
        at_home = server.host == name and not server.move and server.id in answer
        if at_home and evidence.is_current(name, server.id, server):
            try:
                done += mender.record_rebuild(tx, server, answer[server.id])
            except Unsafe as why:
                raise Unsafe(f"Server {server.id} was resized. {why}") from None
    return done


def end_hold(tx: Transaction, name: str, evidence: Evidence) -> list[Done]:
    if not holds.is_on_hold(tx, name):
        return []
    present = {id_ for id_, examined in evidence.of_host(name).items() if examined.power}
    require_all_back(tx)
    reported = {server_id for server_id, _ in guests.on_hosts(tx, [name])}
    accounted = {server.id for server in servers.on_hosts(tx, [name])}
    accounted |= {command.server_id for command in leftovers.on_hosts(tx, [name])}
    if present - reported - accounted:
        raise Unreported(f"{name} has guests that it has yet to report. Run the repair again.")
    if strays := reported - accounted:
        raise Unsafe(
            f"Guests on {name} that hold no claim there: {len(strays)}. "
            "Settle those, and run the repair again."
        )
    if waiting := holds.waiting_with_a_guest(tx):
        raise Unsafe(
            f"Server {waiting} has a guest, and its lease would start it again here. "
            "Settle that, and run the repair again."
        )
    holds.end(tx, name)
    return [Done(Mend.END_HOLD, f"Every guest on {name} is accounted for.", hosts=[name])]


class Unreported(Unsafe):
    """A command from before the restore ended after the host had registered."""
