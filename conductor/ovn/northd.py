"""Whether ovn-northd passes changes on, asked as `ovn-nbctl --wait=sb sync` asks it."""

import time

from conductor.ovn.ovsdb import Connection

_TABLE = "NB_Global"  # its one row is made by northd


def ask(connection: Connection) -> int:
    """Returns the number by which to know the answer."""
    raise_it = {"op": "mutate", "table": _TABLE, "where": [], "mutations": [["nb_cfg", "+=", 1]]}
    connection.transact([raise_it])
    return max((row["nb_cfg"] for row in connection.select(_TABLE, ["nb_cfg"])), default=0)


def has_answered(connection: Connection, number: int) -> bool:
    return any(row["sb_cfg"] >= number for row in connection.select(_TABLE, ["sb_cfg"]))


class NorthdWatcher:
    """Every host answers the question too, so it is asked only after a write, and seldom."""

    def __init__(self, connection: Connection, timeout: float, synced_at: float) -> None:
        self._connection, self._timeout = connection, timeout
        self._question: int | None = None
        self._asked_at, self._asked_about = time.monotonic(), synced_at
        self._writes = -1  # so that it asks for the last writer too
        self.passed_on_at = synced_at  # every earlier change has been passed on

    def is_away(self, writes: int, synced_at: float) -> bool:
        """`writes` counts the writer's, which have all that changed before `synced_at`."""
        waited = time.monotonic() - self._asked_at
        if self._question is not None:
            if not has_answered(self._connection, self._question):
                return waited > self._timeout
            self._question, self.passed_on_at = None, self._asked_about
        if writes == self._writes:
            self.passed_on_at = synced_at
        elif waited > self._timeout / 2:
            self._question, self._writes = ask(self._connection), writes
            self._asked_at, self._asked_about = time.monotonic(), synced_at
        return False
