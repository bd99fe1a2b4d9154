"""Calling off the builds that may not go on, because of their image or their project."""

from collections.abc import Collection

from conductor.lifecycle.events import Blocked
from conductor.lifecycle.transitions import ServerEvent, Transitions
from conductor.tasks.dispatch import Dispatcher
from hostler.ledger import servers
from hostler.ledger.ledger import Ledger
from hostler.ledger.servers import blockers
from hostler.ledger.session import Reader
from hostler.model.servers import Server, State

_MOST_PER_TRANSACTION = 200


def call_off(
    ledger: Ledger, transitions: Transitions, dispatcher: Dispatcher, blocker_id: str
) -> None:
    """Call it once the change to that image or project is committed.

    No new build begins from then on, so the search needs no lock. If this conductor dies part of
    the way, the reconciler finds the builds that still wait, and a scheduler finds the leases.
    """
    with ledger.read() as db:
        ids = blockers.unbuilt_servers(db, blocker_id)
    for first in range(0, len(ids), _MOST_PER_TRANSACTION):
        with ledger.transaction() as tx:
            some = servers.get_many(tx, ids[first : first + _MOST_PER_TRANSACTION])
            waiting = transitions.apply_all(tx, events_of(tx, some.values()))
        dispatcher.drive(waiting)


def events_of(db: Reader, some: Collection[Server]) -> list[ServerEvent]:
    unbuilt = [server for server in some if server.state is State.BUILDING or server.move]
    by_image = blockers.of_images(db, unbuilt)
    disabled = blockers.disabled_projects(db, {server.project_id for server in unbuilt})
    return [
        ServerEvent(server.id, Blocked(by_image.get(server.id), server.project_id in disabled))
        for server in unbuilt
        if server.id in by_image or server.project_id in disabled
    ]
