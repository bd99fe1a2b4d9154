"""What a caller may change of servers: creating them, rebuilding, and their owners' labels."""

import uuid
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from conductor.context import Context, read, transaction
from conductor.images import operations as images
from conductor.images import snapshots
from conductor.networking import auto_allocation
from conductor.policy import ADMIN, MEMBER, bound_by, define
from conductor.quotas.operations import limits_of
from conductor.servers.networks import EXTERNAL_RULE, NoNetworkYet
from conductor.servers.nic_rights import nic_with_rights
from conductor.servers.queries import Details, details_of, find, get
from conductor.servers.validate import CreateRequest
from hostler.ledger import servers
from hostler.ledger.servers import config_drives, events
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import Invalid, bad_field
from hostler.model.hosts import FRESH_DISK_KEY
from hostler.model.quotas import allowance
from hostler.model.servers import Action, ActionEvent, Locker, Server

MOST_TAGS = 50
MOST_METADATA_ITEMS = 1024  # whatever the quota
# Each of these takes rows of its own, and all of a create's rows are one transaction.
MOST_TAGS_IN_ALL, MOST_NICS_IN_ALL, MOST_MEMBERSHIPS_IN_ALL = 8000, 2000, 8000
_FEW_ROWS = 20  # creates up to this size may share a group commit

_ZERO_DISK_RULE = define("os_compute_api:servers:create:zero_disk_flavor", ADMIN)
_OVERRIDE_RULE = define("os_compute_api:os-lock-server:unlock:unlock_override", ADMIN)
# Fencing then discards the disk.
_FRESH_DISK_RULE = define(
    "os_compute_api:server-metadata:fresh_disk", bound_by(MEMBER, "servers:delete")
)

Metadata = dict[str, str]


class Edit(NamedTuple):
    """What is None, or left out, stays as it is."""

    name: str | None
    hostname: str | None
    labels: Mapping[str, Any]  # by their fields in `Labels`

    def of(self, server: Server) -> Server:
        name, hostname = self.name or server.name, self.hostname or server.hostname
        return replace(
            server, name=name, hostname=hostname, labels=replace(server.labels, **self.labels)
        )


def create(context: Context, request: CreateRequest) -> list[Server]:
    try:
        return _create(context, request)
    except NoNetworkYet:
        auto_allocation.make_if_possible(context)
    return _create(context, replace(request, auto_allocates=False))


def _create(context: Context, request: CreateRequest) -> list[Server]:
    """Larger ones go one at a time, with projects taking turns and small ones in between."""
    request = with_rights(context, request)
    if request.max_count == 1 or _count_rows(request) <= _FEW_ROWS:
        return context.manager.servers.create(request)
    with context.backend.large_creates.take(request.caller.project_id):
        return context.manager.servers.create(request)


def _count_rows(request: CreateRequest) -> int:
    """That it may write. It is refused if they are too many."""
    count, tags = request.max_count, len(request.tags)
    nics = 1 if request.networks is None else len(request.networks)
    memberships = nics * max(len(request.security_groups), 1)
    for what, each, most in (
        ("tags", tags, MOST_TAGS_IN_ALL),
        ("NICs", nics, MOST_NICS_IN_ALL),
        ("memberships of security groups", memberships, MOST_MEMBERSHIPS_IN_ALL),
    ):
        if count * each > most:
            raise Invalid(
                f"One request may make {most} {what} in all, and {count} servers would have "
                f"{count * each}. Create at most {most // each} of them at a time."
            )
    return count * (4 + tags + 2 * nics + memberships)


def with_rights(context: Context, request: CreateRequest) -> CreateRequest:
    by_admin = context.is_admin
    return replace(
        request,
        networks=request.networks and tuple(nic_with_rights(context, n) for n in request.networks),
        by_admin=by_admin,
        sees_all_images=by_admin and images.sees_all(context),
        may_use_zero_disk=context.may(_ZERO_DISK_RULE),
        may_join_external=bool(request.networks) and context.may(EXTERNAL_RULE),
    )


def update(context: Context, server_id: str, edit: Edit) -> Details:
    with transaction(context) as tx:
        server = replace(edit.of(find(context, tx, server_id)), updated_at=tx.now)
        servers.save_labels(tx, server)
        return details_of(tx, server)


def rebuild(
    context: Context,
    server_id: str,
    image_id: str,
    edit: Edit,
    config_drive: Mapping[str, Any],
    admin_pass: str | None,
) -> Details:
    """`config_drive` may have another `key_name` and other `user_data`. None removes."""

    def amend(tx: Transaction) -> None:
        server = find(context, tx, server_id)
        _check_size(context, tx, server, edit.labels.get("metadata", {}))
        config_drives.change(tx, server, context.caller.user_id, **config_drive)
        servers.save_labels(tx, edit.of(server))

    server = get(context, server_id)
    request = CreateRequest(
        caller=context.caller,
        name=server.name,
        flavor_id=server.spec.flavor.id,
        image_id=image_id,
        admin_pass=admin_pass,
    )
    server = context.manager.servers.rebuild(with_rights(context, request), server, amend)
    with read(context) as db:
        return details_of(db, server)


def snapshot(
    context: Context,
    server: Server,
    name: str,
    metadata: Metadata,
    backup_type: str | None = None,
    rotation: int | None = None,
) -> str:
    """Returns the id of the image. The last two are for a backup."""
    for rule in ("add_image", "upload_image", *(["delete_image"] if rotation is not None else [])):
        context.require(rule, server.project_id)
    make = partial(
        snapshots.image_of,
        context.conf,
        server,
        image_id=str(uuid.uuid4()),
        name=name,
        user_id=context.caller.user_id,
        now=context.now,
        backup_type=backup_type,
    )
    image = make(metadata=metadata)
    if metadata:
        images.check_properties(make(), image.properties)
    context.manager.snapshots.begin(context.caller, server, image, rotation)
    return image.id


def check_metadata_quota(context: Context, server: Server, metadata: Metadata) -> None:
    with read(context) as db:
        _check_quota(context, db, server, metadata)


def rescue(context: Context, server_id: str, image_id: str | None, admin_pass: str | None) -> None:
    """With no image, it is the server's own, as that is now."""
    server = get(context, server_id)
    request = CreateRequest(
        caller=context.caller,
        name=server.name,
        flavor_id=server.spec.flavor.id,
        image_id=image_id or server.spec.image.id,
        admin_pass=admin_pass,
    )
    context.manager.servers.rescue(with_rights(context, request), server)


def lock(context: Context, server_id: str, reason: str | None) -> None:
    by = Locker.ADMIN if context.is_admin else Locker.OWNER
    with transaction(context) as tx:
        server = find(context, tx, server_id, even_locked=True)
        if by is Locker.ADMIN or server.locked_by is not Locker.ADMIN:
            _set_lock(context, tx, server, by, reason)


def unlock(context: Context, server_id: str) -> None:
    with transaction(context) as tx:
        server = find(context, tx, server_id, even_locked=True)
        if server.locked_by is Locker.ADMIN:
            context.require(_OVERRIDE_RULE, server.project_id, server.user_id)
        if server.locked_by is not None:
            _set_lock(context, tx, server, None, None)


def change_metadata(
    context: Context, server_id: str, change: Callable[[Metadata], Metadata]
) -> Metadata:
    with transaction(context) as tx:
        server = find(context, tx, server_id)
        new = change(server.labels.metadata)
        if FRESH_DISK_KEY in new.keys() - server.labels.metadata.keys():
            context.require(_FRESH_DISK_RULE, server.project_id, server.user_id)
        _check_size(context, tx, server, new)
        servers.save_labels(tx, replace(server, labels=replace(server.labels, metadata=new)))
    return new


def change_tags(
    context: Context, server_id: str, change: Callable[[set[str]], set[str]]
) -> set[str]:
    """Returns those that it had."""
    with transaction(context) as tx:
        server_id = find(context, tx, server_id).id
        old = set(servers.tags_of(tx, [server_id])[server_id])
        if len(new := change(old)) > MOST_TAGS:
            raise bad_field("tag", f"one of at most {MOST_TAGS} on the server")
        if new != old:
            servers.set_tags(tx, server_id, new)
    return old


def _set_lock(
    context: Context, tx: Transaction, server: Server, by: Locker | None, reason: str | None
) -> None:
    servers.set_lock(tx, server.id, by, reason)
    action, caller = Action.LOCK if by else Action.UNLOCK, context.caller
    events.add(tx, [ActionEvent.accepted(server.id, action, caller.request_id, tx.now, caller)])


def _check_size(context: Context, tx: Transaction, server: Server, new: Metadata) -> None:
    if len(new) > MOST_METADATA_ITEMS:
        raise bad_field("metadata", f"at most {MOST_METADATA_ITEMS} items in all")
    if len(new) > len(server.labels.metadata):  # a lowered quota must not block tidying up
        _check_quota(context, tx, server, new)


def _check_quota(context: Context, db: Reader, server: Server, metadata: Metadata) -> None:
    limits = limits_of(context, db, server.project_id, server.user_id)
    allowance(limits, "metadata_items", 0, 1, len(metadata), len(metadata))
