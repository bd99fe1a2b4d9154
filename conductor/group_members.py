"""Putting a server that exists into a server group, and taking it out."""

from contextlib import suppress
from typing import NamedTuple

from oslo_config.cfg import ConfigOpts

from conductor.lifecycle.actions import check_unlocked
from conductor.quotas import default_limits
from conductor.servers.late_check import domains_of
from conductor.tasks.dispatch import Dispatcher
from hostler.ledger import hosts, leases, moves, quotas, server_groups, servers
from hostler.ledger.ledger import Ledger
from hostler.ledger.servers import events, guests
from hostler.ledger.session import Reader, Transaction
from hostler.model.decisions import DryRunRequest
from hostler.model.errors import Conflict, HostlerError, Invalid, NotFound
from hostler.model.identity import Caller
from hostler.model.quotas import allowance
from hostler.model.server_groups import Group, GroupPolicy, Peer, Scope, is_near, violates
from hostler.model.servers import LIVE_STATES, Action, ActionEvent, Server, State

_MOST_NAMED = 3


class _Misplaced(Exception):
    """The server could join from somewhere else."""

    def __init__(self, server: Server, group: Group, cause: str, where_to: str) -> None:
        self.server, self.group, self.cause, self.where_to = server, group, cause, where_to


class Asker(NamedTuple):
    caller: Caller
    is_admin: bool = False
    names_hosts: bool = False  # may choose a move's host, and so may be told of one


class GroupMemberService:
    def __init__(self, conf: ConfigOpts, ledger: Ledger, dispatcher: Dispatcher) -> None:
        self._conf, self._ledger, self._dispatcher = conf, ledger, dispatcher

    def add(self, asker: Asker, group_id: str, server_id: str) -> None:
        """It is judged under the write lock, as a claim is, so each sees the other."""
        try:
            with self._ledger.transaction() as tx:
                self._add(tx, asker, *_find(tx, group_id, server_id))
        except _Misplaced as misplaced:
            advice = self._advice(misplaced, asker.names_hosts)
            raise _refusal(misplaced.server, f"{misplaced.cause}. {advice}") from None

    def remove(self, asker: Asker, group_id: str, server_id: str) -> None:
        with self._ledger.transaction() as tx:
            group, server = _find(tx, group_id, server_id)
            if server.group_id != group.id:
                raise NotFound(f"Server {server.id} is not a member of server group {group.id}.")
            check_unlocked(server, asker.is_admin)
            if cause := _unsettled(tx, server):
                raise Conflict(f"Server {server.id} cannot leave its group: {cause}")
            _store(tx, asker.caller, server, None)

    def _add(self, tx: Transaction, asker: Asker, group: Group, server: Server) -> None:
        if server.group_id == group.id:
            return
        if server.project_id != group.project_id:
            raise Invalid(f"Server {server.id} is not in the project of server group {group.id}.")
        check_unlocked(server, asker.is_admin)
        if server.group_id:
            raise _refusal(server, f"it is in the group {server.group_id}. Take it out first.")
        if server.state is State.ERROR:
            raise _refusal(server, "it is in ERROR. Mend it first.")
        if cause := _unsettled(tx, server):
            raise _refusal(server, cause)
        limits = quotas.limits_on_user(tx, *server.owner, default_limits(self._conf))
        members = server_groups.members(tx, [group.id])[group.id]
        allowance(limits, "server_group_members", len(members), each=1, least=1, most=1)
        if group.policy.hard and server.host:  # one with no host is placed by its group later
            _check_policy(tx, group, server, self._conf.default_availability_zone)
        _store(tx, asker.caller, server, group.id)

    def _advice(self, misplaced: _Misplaced, names_hosts: bool) -> str:
        """The scheduler tries the move, with no lock held."""
        server, move = misplaced.server, f"Move it to {misplaced.where_to}, and add it again"
        if not names_hosts:
            return f"{move}. An admin who tries to add it is told which host has room."
        if server.state in (*LIVE_STATES, State.STOPPED):
            trial = DryRunRequest(
                spec=server.spec,
                project_id=server.project_id,
                group_id=misplaced.group.id,
                mover_id=server.id,
            )
            with suppress(HostlerError):
                result = self._dispatcher.scheduler.dry_run(trial)
                if result.refusal:
                    return f"{move}. No such host can take it now: {result.refusal.message}"
                live = " --live-migration" if server.state in LIVE_STATES else ""
                return (
                    f"{move}: openstack server migrate{live} --host {result.hosts[0]} {server.id}"
                )
        return f"{move}."


def _find(db: Reader, group_id: str, server_id: str) -> tuple[Group, Server]:
    if (group := server_groups.get_many(db, [group_id]).get(group_id)) is None:
        raise NotFound(f"Server group {group_id} could not be found.")
    server = servers.get_many(db, [server_id]).get(server_id)
    if server is None or server.state is State.DELETED:
        raise NotFound(f"Instance {server_id} could not be found.")
    return group, server


def _unsettled(db: Reader, server: Server) -> str | None:
    """Why a decision that rests on its present group may yet be taken, if one may."""
    if server.move:
        return "it is moving. Ask again once the move has ended, or has been confirmed."
    if server.task or server.state is State.BUILDING:
        return f"it is {server.task.label if server.task else 'waiting'}. Ask again afterwards."
    lease = leases.get_many(db, [server.lease_id]).get(server.lease_id) if server.lease_id else None
    if lease and lease.terms.preemptible:
        return "its lease is preemptible, and may be placed again with the group that it named."
    return None


def _check_policy(tx: Transaction, group: Group, server: Server, default_zone: str) -> None:
    assert server.host is not None
    if any(host != server.host for _, host in guests.that_count(tx, [server.id])):
        raise _refusal(server, "another host has its guest too. `hostler audit` says which.")
    if hosts.require(tx, server.host).forced_down:
        raise _refusal(server, "its host is forced down. Evacuate it first.")
    peers = server_groups.places(tx, group.id)
    domains = domains_of(tx, group, {server.host, *(peer.host for peer in peers)}, default_zone)
    scope = group.scope
    if scope is Scope.RACK and server.host not in domains:
        raise _Misplaced(server, group, "its host declares no rack", "a host in a rack")
    if group.policy is GroupPolicy.AFFINITY:
        _check_at_rest(tx, group, server, peers, domains)
    if not violates(group, server.host, peers, domains):
        return
    if group.policy is GroupPolicy.AFFINITY:
        cause = f"the group has affinity, and its members are {_in(scope)} another {scope}"
        raise _Misplaced(server, group, cause, f"the {scope} of {_named(peers)}")
    near = [peer for peer in peers if is_near(peer, server.host, domains)]
    cause = f"the group allows {group.limit} per {scope}, and its {scope} has {_named(near)}"
    fewer = "no member" if group.limit == 1 else f"fewer than {group.limit} members"
    raise _Misplaced(server, group, cause, f"a {scope} with {fewer}")


def _check_at_rest(
    db: Reader, group: Group, server: Server, peers: list[Peer], domains: dict[str, str]
) -> None:
    """No move of the server's helps while its affinity group has no one place."""
    is_split = bool(peers) and violates(group, peers[0].host, peers, domains)
    moving = moves.in_groups(db, [group.id]).get(group.id, [])
    if moving and (is_split or any(move.destination is None for move in moving)):
        raise _refusal(server, "the group's members are moving. Ask again once they have settled.")
    if is_split:
        cause = f"the group's members are {_in(group.scope)} several {group.scope}s"
        raise _refusal(server, f"{cause}. `hostler rebalance` brings them together.")


def _store(tx: Transaction, caller: Caller, server: Server, group_id: str | None) -> None:
    server_groups.set_group(tx, server.id, server.host, group_id)
    action = Action.JOIN_GROUP if group_id else Action.LEAVE_GROUP
    events.add(tx, [ActionEvent.accepted(server.id, action, caller.request_id, tx.now, caller)])


def _refusal(server: Server, cause: str) -> Conflict:
    return Conflict(f"Server {server.id} cannot join the group: {cause}")


def _in(scope: Scope) -> str:
    return "on" if scope is Scope.HOST else "in"


def _named(peers: list[Peer]) -> str:
    ids = sorted({peer.server_id for peer in peers})
    more = f" and {len(ids) - _MOST_NAMED} more" if ids[_MOST_NAMED:] else ""
    return f"the member{'s' if ids[1:] else ''} {', '.join(ids[:_MOST_NAMED])}{more}"
