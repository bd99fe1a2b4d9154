"""Large metadata that the servers of one create begin with. It is stored once, and not in each row.

A server whose labels change gets a copy of its own. The row goes when its last server is purged.
"""

from collections import defaultdict
from collections.abc import Iterable

import sqlalchemy as sa
from msgspec.structs import replace

from hostler.ledger.engine import bulk
from hostler.ledger.records import among, rows_for
from hostler.ledger.schema import shared_metadata
from hostler.ledger.session import Reader, Transaction
from hostler.model.servers import Server

_MOST_COPIED_CHARACTERS = 256 * 1024
_OF_CREATES = sa.select(shared_metadata).where(among(shared_metadata.c.reservation_id))


def set_aside(tx: Transaction, new: Iterable[Server]) -> list[Server]:
    """The servers as their rows are to hold them."""
    rows = list(new)
    alike: defaultdict[tuple[str, int], list[int]] = defaultdict(list)
    for position, server in enumerate(rows):
        if server.labels.metadata:
            alike[server.reservation_id, id(server.labels)].append(position)
    for (reservation_id, _), positions in alike.items():
        labels = rows[positions[0]].labels
        size = sum(len(key) + len(text) for key, text in labels.metadata.items())
        if (len(positions) - 1) * size > _MOST_COPIED_CHARACTERS:
            shared = {"reservation_id": reservation_id, "metadata": labels.metadata}
            bulk.insert(tx, shared_metadata, [shared])
            stub = replace(labels, metadata={}, shares_metadata=True)
            for position in positions:
                rows[position] = replace(rows[position], labels=stub)
    return rows


def fill_in(db: Reader, stored: list[Server]) -> list[Server]:
    if not (creates := {each.reservation_id for each in stored if each.labels.shares_metadata}):
        return stored
    found = {row.reservation_id: row.metadata for row in rows_for(db, _OF_CREATES, creates)}

    def whole(server: Server) -> Server:
        metadata = found.get(server.reservation_id, {})  # it may just have been purged
        labels = replace(server.labels, metadata=metadata, shares_metadata=False)
        return replace(server, labels=labels)

    return [whole(each) if each.labels.shares_metadata else each for each in stored]
