"""What hosts say when they are asked. It is gathered before a transaction, and judged in it."""

from collections.abc import Callable, Collection

from conductor.repair.steps import USUAL_ADVICE, Unsafe
from hostler.ledger import claims, hosts, leases, servers
from hostler.ledger.backup import holds
from hostler.ledger.ledger import Ledger
from hostler.ledger.servers import guests, leftovers
from hostler.ledger.session import Reader
from hostler.model.errors import HostlerError, Unavailable
from hostler.model.hosts import Host
from hostler.model.leases import Lease
from hostler.model.recovery import GuestDetails
from hostler.model.servers import Server, State

Examine = Callable[[Host, Collection[str]], dict[str, GuestDetails]]


class Evidence:
    """Each host is asked once, about every server that it has a claim or a guest for."""

    def __init__(self, ledger: Ledger, examine: Examine) -> None:
        self._ledger, self._examine = ledger, examine
        self._answers: dict[str, dict[str, GuestDetails]] = {}
        self._generations: dict[str, dict[str, int]] = {}  # from before each host was asked
        self._silent_agents: set[str] = set()

    def gather_on(self, subject: str) -> None:
        """On a server or a lease. The servers of a lease are settled together."""
        with self._ledger.read() as db:
            ids = {subject}
            if lease := lease_of(db, subject):
                ids |= {server.id for server in leases.servers_of(db, [lease])[lease.id]}
            names = {claim.host for claim in claims.of_servers(db, ids)}
            names = names.union(*(reporting(db, server_id) for server_id in ids))
        for name in sorted(names):
            self.ask(name)

    def ask(self, name: str) -> None:
        if name in self._generations:
            return
        with self._ledger.read() as db:
            host = hosts.get_many(db, [name]).get(name)
            ids = holds.claimants(db, name)
            ids |= {server_id for server_id, _ in guests.on_hosts(db, [name])}
            ids |= {command.server_id for command in leftovers.on_hosts(db, [name])}
            self._generations[name] = {
                server.id: server.generation for server in servers.get_many(db, ids).values()
            }
        if host and host.heard and host.agent not in self._silent_agents:
            try:
                self._answers[name] = self._examine(host, ids)
            except Unavailable:
                self._silent_agents.add(host.agent)  # its other hosts would each cost a timeout
            except HostlerError:
                pass

    def of_host(self, name: str) -> dict[str, GuestDetails]:
        if name not in self._answers:
            raise Unsafe(
                f"{name} does not answer. See that its agent runs and can list its guests, "
                "and run the repair again."
            )
        return self._answers[name]

    def of(self, name: str, server_id: str, server: Server | None) -> GuestDetails:
        """Raises unless the server has stood still since the host was asked."""
        examined = self.of_host(name).get(server_id)
        if examined is None or not self.is_current(name, server_id, server):
            raise Unsafe(f"Server {server_id} changed during the repair. {USUAL_ADVICE}")
        return examined

    def is_current(self, name: str, server_id: str, server: Server | None) -> bool:
        before = self._generations[name].get(server_id)
        return before is None if server is None else server.generation == before and not server.task


def lease_of(db: Reader, subject: str) -> Lease | None:
    """By its own id, or that of one of its servers that is not deleted."""
    server = servers.get_many(db, [subject]).get(subject)
    lease_id = server.lease_id if server and server.state is not State.DELETED else subject
    return leases.get_many(db, [lease_id]).get(lease_id) if lease_id else None


def reporting(db: Reader, server_id: str) -> set[str]:
    """The hosts that report its guest, but for those that have been told to destroy it."""
    names = {host for _, host in guests.of_servers(db, [server_id])}
    return names - {c.host for c in leftovers.on_hosts(db, names) if c.server_id == server_id}


def require_all_back(db: Reader) -> None:
    """Until then, a guest or an address that seems to be nowhere may be on a silent host."""
    if silent := holds.unheard(db):
        more = f" and {len(silent) - 1} more" if len(silent) > 1 else ""
        raise Unsafe(
            f"Not every host has registered since the restore: {silent[0]}{more}. Start its "
            "agent, or if it runs nothing force it down, and run the repair again."
        )
