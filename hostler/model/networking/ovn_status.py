"""How far OVN has followed the ledger."""

from collections.abc import Iterable

from msgspec import Struct

LEASE_SECONDS = 10.0  # for which a conductor that has fallen silent stays the writer

ON_ITS_WAY = "it is on its way to OVN"
NORTHD_IS_AWAY = "ovn-northd is not passing changes on to the hosts"


class OvnStatus(Struct, frozen=True, kw_only=True):
    """The conductor that writes to OVN keeps it, and so also keeps its turn."""

    id: int = 1
    cloud_id: str = ""  # which tells this cloud's OVN from another's
    writer: str = ""  # the id of its process
    writer_name: str = ""
    seen_at: float = 0.0
    problem: str | None = None  # that stops all changes. Anyone may be shown it
    synced_at: float = 0.0  # every earlier change is in OVN, but for those below
    behind: dict[str, float] = {}  # an earlier time, for each project that has a backlog
    refused: dict[str, str] = {}  # by id, the kind of each resource that could not be written
    backlog: int = 0
    full_sync_wanted: bool = False

    def is_vacant(self, now: float) -> bool:
        return now - self.seen_at > LEASE_SECONDS

    def outage(self, now: float) -> str | None:
        return "no conductor is writing to OVN" if self.is_vacant(now) else self.problem

    @property
    def synced_for_all(self) -> float:
        return min([self.synced_at, *self.behind.values()])

    def why_pending(
        self, project_id: str, changed_at: float, ids: Iterable[str], now: float
    ) -> str | None:
        """Why a change of these resources is not in OVN yet. None if it is."""
        for id_ in ids:
            if kind := self.refused.get(id_):
                return f"OVN has refused {kind} {id_}, and the conductor's log says why"
        if changed_at < self.behind.get(project_id, self.synced_at):
            return None
        return self.outage(now) or ON_ITS_WAY
