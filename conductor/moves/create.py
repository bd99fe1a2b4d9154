"""Accepting moves: all that are asked for together, or none."""

import uuid
from collections import defaultdict
from collections.abc import Mapping
from random import Random

from msgspec.structs import replace

from conductor.lifecycle.events import MoveRequested
from conductor.lifecycle.moves import requests
from conductor.lifecycle.transitions import ServerEvent, Transitions
from conductor.servers.validate import CreateRequest, ValidationOptions, Validator
from hostler.ledger import hosts, moves, quotas, servers
from hostler.ledger.servers import blockers, guests
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Conflict, Invalid, NotFound
from hostler.model.flavors import Flavor
from hostler.model.hosts import Host
from hostler.model.identity import Caller
from hostler.model.moves import MoveKind, MoveRequest
from hostler.model.quotas import Limits, Usage, allowance
from hostler.model.servers import Move, Server, Spec
from hostler.model.specs.devices import family_of, wanted_machine_type


def spec_of(
    db: Reader, server: Server, flavor_id: str, by_admin: bool, options: ValidationOptions
) -> Spec:
    """A private flavor must be granted to the server's project, unless an admin asks."""
    owner = Caller(server.user_id, server.project_id, frozenset(), server.request_id)
    request = CreateRequest(
        caller=owner, name=server.name, flavor_id=flavor_id, image_id=None, by_admin=by_admin
    )
    wanted = Validator(db, [request], options).with_flavor_of(request, server.spec)
    if wanted.flavor.id == server.spec.flavor.id:
        raise Invalid("flavorRef: a resize must change the flavor, and the server has this one.")
    _check_disks(server.spec.flavor, wanted.flavor)
    _check_machine(server, wanted)
    return wanted


def growth(former: Flavor, wanted: Flavor) -> Usage:
    """What shrinks is given back only at the end, so that a revert never needs quota."""
    return Usage.of(wanted).growth_over(Usage.of(former))


def check_quotas(db: Reader, extras: Mapping[quotas.Owner, Usage], defaults: Limits) -> None:
    of_projects, of_users = quotas.project_and_user_limits(db, extras, defaults)
    used = quotas.usage(db, of_projects)
    for owner, extra in extras.items():
        project_id = owner[0]
        _check(of_projects[project_id], used[project_id], extra, by_user=False)
        _check(of_users[owner], quotas.user_usage(db, *owner), extra, by_user=True)
        used[project_id] += extra


def _check(limits: Limits, used: Usage, extra: Usage, by_user: bool) -> None:
    for name, more in extra.items():
        allowance(limits, name, getattr(used, name), more, 1, 1, by_user)


def _check_disks(former: Flavor, wanted: Flavor) -> None:
    sizes = {
        "root": (former.root_gb, wanted.root_gb),
        "ephemeral": (former.ephemeral_gb, wanted.ephemeral_gb),
    }
    for disk, (had, asked) in sizes.items():
        if asked < had:
            raise Invalid(
                f"flavorRef: a disk cannot shrink. The server's {disk} disk has {had} GiB, "
                f"and the flavor's has {asked}."
            )


def _check_machine(server: Server, wanted: Spec) -> None:
    had, asked = (wanted_machine_type(dict(spec.needs.devices)) for spec in (server.spec, wanted))
    kept = server.machine.machine_type if server.machine else None
    if kept and asked not in (None, had, kept, family_of(kept)):
        raise Invalid(
            f"flavorRef: the flavor needs the machine type {asked}, and the server keeps the one "
            "that it was first built with."
        )


class MoveCreator:
    def __init__(
        self, options: ValidationOptions, limits: Limits, transitions: Transitions, random: Random
    ) -> None:
        self._options, self._limits = options, limits
        self._transitions, self._random = transitions, random

    def accept(
        self, tx: Transaction, caller: Caller, wishes: Mapping[str, MoveRequest], by_admin: bool
    ) -> list[Server]:
        """It writes nothing if it raises."""
        found = servers.get_many(tx, wishes)
        names = {server.host for server in found.values()} | {w.host for w in wishes.values()}
        known = hosts.get_many(tx, {name for name in names if name})
        extras: defaultdict[quotas.Owner, Usage] = defaultdict(Usage)
        asked = []
        doubled = _with_a_stray_guest(tx, found)
        for server_id, wish in wishes.items():
            if (server := found.get(server_id)) is None:
                raise NotFound(f"Instance {server_id} could not be found.")
            source = known.get(server.host or "")
            requests.check_allowed(server, wish.kind, by_admin, bool(source and source.forced_down))
            _check_hosts(server, wish, known, server_id in doubled)
            if wish.kind is MoveKind.EVACUATION:
                wish = _as_allowed(tx, server, wish, source)
            move = self._move(tx, caller, server, wish, by_admin)
            if move.extra != Usage():
                extras[server.owner] += move.extra
            asked.append(ServerEvent(server_id, MoveRequested(move, by_admin)))
        if extras:
            check_quotas(tx, extras, self._limits)
        return [each for each in self._transitions.apply(tx, asked) if isinstance(each, Server)]

    def _move(
        self, tx: Transaction, caller: Caller, server: Server, wish: MoveRequest, by_admin: bool
    ) -> Move:
        assert server.host is not None
        wanted = server.spec
        if wish.kind is MoveKind.RESIZE:
            wanted = spec_of(tx, server, wish.flavor_id or "", by_admin, self._options)
        return Move(
            uuid=str(uuid.UUID(int=self._random.getrandbits(128), version=4)),
            server_id=server.id,
            project_id=server.project_id,
            caller=caller,
            wish=wish,
            source=server.host,
            former=server.spec,
            wanted=wanted,
            extra=growth(server.spec.flavor, wanted.flavor),
            created_at=tx.now,
            updated_at=tx.now,
        )


def _as_allowed(
    db: Reader, server: Server, evacuation: MoveRequest, source: Host | None
) -> MoveRequest:
    """No disk is made from a withdrawn image, and no guest is started for a disabled project."""
    if blocker := blockers.of_images(db, [server]).get(server.id):
        if source is None or source.inventory.storage is None:
            raise Conflict(
                f"Cannot evacuate server {server.id}: it would need a new disk, "
                f"and {blocker.cause}."
            )
        evacuation = replace(evacuation, shared_only=True)
    if blockers.disabled_projects(db, [server.project_id]):
        evacuation = replace(evacuation, stay_off=True)
    return evacuation


def _with_a_stray_guest(db: Reader, found: Mapping[str, Server]) -> set[str]:
    uncleared = moves.uncleared_by_server(db, found)
    return {
        server_id
        for server_id, host in guests.of_servers(db, found)
        if host not in (found[server_id].host, *uncleared.get(server_id, ()))
    }


def _check_hosts(
    server: Server, wish: MoveRequest, known: Mapping[str, Host], has_stray: bool
) -> None:
    refusal, source = f"Cannot move server {server.id}", known.get(server.host or "")
    if wish.host is not None and wish.host not in known:
        raise Invalid(f"The requested host {wish.host} could not be found.")
    if wish.host == server.host and wish.kind is not MoveKind.RESIZE:
        raise Invalid(f"{refusal} to the host that it is on.")
    if has_stray:
        raise Conflict(f"{refusal}: another host has its guest.")
    if wish.kind is MoveKind.EVACUATION:
        return
    if source is None or not source.up:
        raise Conflict(f"{refusal}: its host is down.")
