"""Lets many threads share each sync of the journal."""

import threading

from compute_agent.tasks.journal import Journal
from hostler.model.errors import Unavailable
from hostler.model.guests import ServerResult
from hostler.runtime.batcher import Batcher

MAX_BATCH = 1000


class _Write:
    __slots__ = ("ended", "error", "outcome")

    def __init__(self, outcome: ServerResult) -> None:
        self.outcome = outcome
        self.error: Exception | None = None
        self.ended = threading.Lock()  # far cheaper than a Future
        self.ended.acquire()


class GroupCommit:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._batcher = Batcher("journal", self._commit, MAX_BATCH)

    def get(self, host: str, server_id: str) -> ServerResult | None:
        return self._journal.get(host, server_id)

    def put(self, outcome: ServerResult) -> None:
        self._batcher.put(write := _Write(outcome))
        write.ended.acquire()
        if write.error is not None:
            raise Unavailable(f"The journal cannot be written: {write.error}")

    def stop(self) -> None:
        self._batcher.stop()

    def _commit(self, writes: list[_Write]) -> None:
        failure = None
        try:
            self._journal.put_all(write.outcome for write in writes)
        except Exception as error:
            failure = error
        for write in writes:
            write.error = failure
            write.ended.release()
