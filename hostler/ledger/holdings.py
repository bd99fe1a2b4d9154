"""Charging a server for all that it holds, and giving it all back.

A new kind of thing that a server holds, apart from its allocation, needs a line in `charge` and
one in `_give_back`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable

from hostler.ledger import claims, quotas, servers
from hostler.ledger.claims import bookings
from hostler.ledger.networking import server_ports
from hostler.ledger.servers import addresses
from hostler.ledger.session import Transaction
from hostler.model.quotas import Usage
from hostler.model.servers import Server


def charge(tx: Transaction, new: Collection[Server]) -> None:
    """For servers that have just been accepted, with their ports. A scheduler adds their claims."""
    _charge_quota(tx, ((server, server.usage) for server in new))


def release(tx: Transaction, server_ids: Collection[str]) -> None:
    """Give back all that these servers hold, by their stored rows. Safe to repeat."""
    stored = servers.get_many(tx, server_ids).values()
    servers.mark_released(tx, server_ids)
    _give_back(tx, stored)
    _charge_quota(tx, ((server, Usage() - server.usage) for server in stored))


def settle(
    tx: Transaction,
    changes: Collection[tuple[Server, Server]],
    ended_claims: Collection[tuple[str, str]] = (),
) -> None:
    """Have what servers hold follow their rows, which the caller saves.

    Each change is a server as this transaction read it, and as it leaves it. One that is left with
    no host and no quota is released, and one that is resized or adopted is charged the difference.
    `ended_claims` are more pairs of a server's id and a host, as for an end of a move.
    """
    emptied = [stored for stored, new in changes if not (new.holds_quota or new.host)]
    if emptied or ended_claims:
        _give_back(tx, emptied, ended_claims)
    recharged = (
        (new, new.usage - old.usage)
        for old, new in changes
        if (old.holds_quota, old.move, old.spec) != (new.holds_quota, new.move, new.spec)
    )
    _charge_quota(tx, recharged)


def _give_back(
    tx: Transaction, stored: Collection[Server], ended_claims: Iterable[tuple[str, str]] = ()
) -> None:
    """A place in a group ends with the claim.

    A claim on any other host than the server's own waits for that host's word. So do the
    ports of a guest that was left behind, so store leftovers first.
    """
    claims.release(tx, {*ended_claims, *((each.id, each.host) for each in stored if each.host)})
    if leased := [server.id for server in stored if server.lease_id]:
        bookings.drop_of_servers(tx, leased)
    server_ports.release(tx, stored)
    addresses.forget_seen(tx, stored)


def _charge_quota(tx: Transaction, amounts: Iterable[tuple[Server, Usage]]) -> None:
    by_owner: defaultdict[quotas.Owner, Usage] = defaultdict(Usage)
    for server, more in amounts:
        by_owner[server.owner] += more
    quotas.add_usage(tx, by_owner)
