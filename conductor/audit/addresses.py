"""The addresses and MACs that servers have, against each other and against the claims on them."""

from collections import defaultdict
from collections.abc import Iterator

from conductor.audit.violations import Violation, violation
from hostler.ledger.audit import Rows


def check(rows: Rows) -> Iterator[Violation]:
    left_behind = {leftover.server_id for leftover in rows.leftovers}
    users: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for server in rows.servers.values():
        for nic in server.nics if server.holds_quota or server.id in left_behind else ():
            users["MAC", nic.mac].append(server.id)
            for address in nic.addresses:
                users["address", address.split("/")[0]].append(server.id)

    for (kind, value), ids in users.items():
        if len(ids) > 1:
            message = f"The {kind} {value} is on {len(ids)} NICs, of {', '.join(sorted(set(ids)))}."
            yield violation("address-given-twice", message, ids)
    owed = {(value, id_) for (kind, value), ids in users.items() if kind != "MAC" for id_ in ids}
    claimed = {(row.address, row.server_id) for row in rows.addresses}
    for address, server_id in owed - claimed:
        message = f"Server {server_id} has the address {address}, yet holds no claim on it."
        yield violation("address-unclaimed", message, [server_id])
    for address, server_id in claimed - owed:
        message = f"The address {address} is held for server {server_id}, which cannot be using it."
        yield violation("address-leaked", message, [server_id])
