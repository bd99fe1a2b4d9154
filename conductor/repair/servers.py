"""Bringing a server's row, claim, quota and addresses into line with its guest."""

from collections.abc import Container, Sequence

from conductor.lifecycle import repairs
from conductor.repair import adoption, moves, room
from conductor.repair.evidence import Evidence, reporting, require_all_back
from conductor.repair.leftovers import mark_evacuated
from conductor.repair.steps import Done, Mend, Unsafe
from conductor.servers import recovery_metadata
from hostler.ledger import claims, hosts, servers
from hostler.ledger.backup import holds
from hostler.ledger.servers import leftovers
from hostler.ledger.session import Transaction
from hostler.model.identity import Caller
from hostler.model.recovery import Examined
from hostler.model.servers import GUEST_STATES, Server, State

_BUILT = GUEST_STATES | {State.SUSPENDED}


class Mender:
    def __init__(self, evidence: Evidence, caller: Caller) -> None:
        self._evidence, self._caller = evidence, caller

    def settle(self, tx: Transaction, server_id: str, asleep: bool = False) -> list[Done]:
        """`asleep` is for the servers of a lease that is, or turns out to be, suspended."""
        server = servers.get_many(tx, [server_id]).get(server_id)
        if server and server.task:
            raise Unsafe(f"The server is {server.task}. Run the repair again when that has ended.")
        homes, done = reporting(tx, server_id), []
        if server and server.move:
            server, ended = moves.end_move(tx, server, homes, self._evidence)
            done.append(ended)
        if len(homes) > 1 and server and server.state in _BUILT:
            done += mark_evacuated(tx, server, homes, self._evidence)
            homes = reporting(tx, server_id)
        if len(homes) > 1:
            raise Unsafe(
                "Only you can tell which copy has the right data. Remove the others from their "
                "hypervisors by hand, and run the repair again."
            )
        if homes:
            host = homes.pop()
            if server and server.state is not State.DELETED and not asleep:
                examined = self._evidence.of(host, server_id, server)
                server, resized = moves.record_resize(tx, server, host, examined)
                done += resized
            return done + self._with_guest(tx, server_id, server, host, asleep)
        return done + self._without_guest(tx, server_id, server)

    def release_left_hosts(self, tx: Transaction, server_ids: Sequence[str]) -> None:
        for server in servers.get_many(tx, server_ids).values():
            self._release(tx, server.id, server, but=reporting(tx, server.id))

    def keep_waiting(self, tx: Transaction, server: Server) -> list[Done]:
        """It has no guest, and keeps its quota and addresses for its lease."""
        released = self._release(tx, server.id, server)
        if server.host:
            repairs.requeue(tx, server, self._caller)
        done = []
        if released or server.host:
            message = f"Server {server.id} has no guest, and waits with its lease on no host."
            done.append(Done(Mend.RELEASE, message, [server.id], released))
        return done + _readdressed(server.id, room.claim_addresses(tx, server))

    def record_rebuild(self, tx: Transaction, server: Server, examined: Examined) -> list[Done]:
        """And a resize on the same host, which no audit can see either."""
        server, done = moves.record_resize(tx, server, server.host or "", examined)
        papers = recovery_metadata.read(server.id, examined.papers.server)
        if papers is None or papers.spec.image.id == server.spec.image.id:
            return done
        repairs.record_rebuild(tx, server, papers.spec, examined.power, self._caller)
        message = f"Server {server.id} was rebuilt, and now shows the image {papers.spec.image.id}."
        return [*done, Done(Mend.RECORD_REBUILD, message, [server.id], [server.host or ""])]

    def _with_guest(
        self, tx: Transaction, server_id: str, server: Server | None, host: str, asleep: bool
    ) -> list[Done]:
        if server and server.state is State.DELETED:
            raise Unsafe("Its server was deleted. Remove the guest from the hypervisor by hand.")
        examined = self._evidence.of(host, server_id, server)
        if examined.power is None:
            raise Unsafe(f"{host} has just lost the guest. Run the repair again.")
        known = server is not None
        server = server or adoption.add_server(tx, server_id, examined, self._caller.request_id)
        released = self._release(tx, server_id, server, but={host})
        held = claims.of_servers(tx, [server_id])
        claimed = any(room.is_disk_alone(claim) == asleep for claim in held)
        if not claimed:
            claims.release(tx, [(server_id, host)] if held else [])
            if asleep:
                room.claim_disk(tx, server, host, examined.papers.fit)
            else:
                room.claim_host(tx, server, host, examined.papers.fit)
        readdressed = room.claim_addresses(tx, server)
        in_order = server.host == host and server.holds_quota and server.state is not State.BUILDING
        if in_order and claimed and not released and asleep == (server.state is State.SUSPENDED):
            return _readdressed(server_id, readdressed)

        adopted = repairs.adopt(tx, server, host, examined, asleep, self._caller)
        state = f"It is {'in error' if adopted.state is State.ERROR else adopted.state}."
        if not known:
            message = (
                f"Made the guest {server_id} on {host} a server of project "
                f"{server.project_id}, named {server.name}. {state}"
            )
            return [Done(Mend.ADOPT_SERVER, message, [server_id], [host])]
        former = [server.host] if server.host and server.host != host else []
        moved = "".join(f", and no longer on {name}" for name in former)
        message = f"Server {server_id} is now on {host}, where its guest is{moved}. {state}"
        return [Done(Mend.ADOPT_GUEST, message, [server_id], [host, *former])]

    def _without_guest(self, tx: Transaction, server_id: str, server: Server | None) -> list[Done]:
        if server and server.state in _BUILT:
            return self._mark_deleted(tx, server)
        stranded = server is not None and server.state is State.BUILDING
        if stranded or holds.addresses_of(tx, server_id):
            require_all_back(tx)
        released = self._release(tx, server_id, server)
        held = bool(released)
        if server and (stranded or server.host or server.holds_quota):
            repairs.release(tx, server, self._caller)
            held = True
        if not holds.has_leftover(tx, server_id):
            held = holds.free_addresses(tx, server_id) or held
        elif server:
            held = room.claim_addresses(tx, server) or held
        if stranded:
            message = f"Server {server_id} was building, and no host has its guest. It is in error."
            return [Done(Mend.END_BUILD, message, [server_id], released)]
        message = f"Gave back what was held for server {server_id}, which has no guest."
        return [Done(Mend.RELEASE, message, [server_id], released)] if held else []

    def _mark_deleted(self, tx: Transaction, server: Server) -> list[Done]:
        """Only after a restore, and on the word of the agent that carried the delete out."""
        host = server.host or ""
        if not (
            holds.is_on_hold(tx, host) and self._evidence.of(host, server.id, server).destroyed
        ):
            raise Unsafe(
                "No host reports its guest, and none remembers a delete. Put the guest back, "
                "or rebuild or delete the server."
            )
        require_all_back(tx)
        self._release(tx, server.id, server)
        repairs.mark_deleted(tx, server, self._caller)
        message = f"Marked server {server.id} as deleted, since {host} remembers deleting it."
        return [Done(Mend.MARK_DELETED, message, [server.id], [host])]

    def _release(
        self, tx: Transaction, server_id: str, server: Server | None, but: Container[str] = ()
    ) -> list[str]:
        """As ever, a claim ends only when its host says that it has no guest, or is forced down."""
        names = sorted(c.host for c in claims.of_servers(tx, [server_id]) if c.host not in but)
        left_on = {c.host for c in leftovers.on_hosts(tx, names) if c.server_id == server_id}
        for name, host in hosts.get_many(tx, names).items():
            if host.forced_down and name in left_on:
                continue
            if host.forced_down and not host.heard and server and server.state in _BUILT:
                continue  # its last report had no such guest
            if self._evidence.of(name, server_id, server).power is not None:
                raise Unsafe(f"{name} has a guest for it after all. Run the repair again.")
        claims.release(tx, [(server_id, name) for name in names])
        return names


def _readdressed(server_id: str, changed: bool) -> list[Done]:
    message = f"Server {server_id} now holds the addresses of its NICs, and no others."
    return [Done(Mend.RECLAIM_ADDRESSES, message, [server_id])] if changed else []
