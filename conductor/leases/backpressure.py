"""Keeps the commands of a mass ending or preemption from flooding the conductors with outcomes.

Outcomes share one queue, so a flood of them would delay every other project's boots.
"""

from collections.abc import Iterable

from hostler.ledger import servers
from hostler.ledger.session import Reader
from hostler.model.leases import COMMANDS_A_SECOND
from hostler.model.servers import Server

# A host that takes longer is at work on its guest, and others need not wait for it.
_SECONDS = 1.0


class Backpressure:
    def __init__(self) -> None:
        self._sent: dict[str, tuple[int, float]] = {}  # by server, its generation and the time

    def note(self, sent: Iterable[Server], now: float) -> None:
        self._sent.update((server.id, (server.generation, now)) for server in sent)

    def allows(self, db: Reader, more: int, now: float) -> bool:
        """Whether so many more may go out, beside those that have yet to be answered."""
        self._sent = {
            id_: each for id_, each in list(self._sent.items()) if 0 <= now - each[1] < _SECONDS
        }
        if len(self._sent) + more > COMMANDS_A_SECOND:
            for server in servers.get_many(db, list(self._sent)).values():
                generation, _ = self._sent.get(server.id, (None, now))
                if server.task is None or server.generation != generation:
                    self._sent.pop(server.id, None)
        return len(self._sent) + more <= COMMANDS_A_SECOND
