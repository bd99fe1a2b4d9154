"""The small changes that transitions are made of."""

import uuid
from typing import Any

from msgspec.structs import replace

from conductor.lifecycle.events import Context
from hostler.model.guests import Power
from hostler.model.identity import Caller
from hostler.model.servers import (
    GUEST_STATES,
    STATE_BY_POWER,
    Action,
    ActionEvent,
    Fault,
    Server,
    State,
    Task,
)

MAX_FAULT_LENGTH = 255


def begin(server: Server, task: Task, at: Context, **changes: Any) -> Server:
    """The new generation fences off every answer to an earlier task."""
    return replace(
        server,
        task=task,
        generation=server.generation + 1,
        task_started_at=at.now,
        task_sent_at=at.now,
        updated_at=at.now,
        **changes,
    )


def settle(server: Server, at: Context, **changes: Any) -> Server:
    return replace(
        server, task=None, task_started_at=None, task_sent_at=None, updated_at=at.now, **changes
    )


def awaits_lease(server: Server) -> bool:
    return server.state is State.BUILDING and server.task is None and server.lease_id is not None


def is_leaving(server: Server) -> bool:
    return server.state is State.DELETED or server.task is Task.DELETING


def without_claim(server: Server) -> Server:
    """For a server that will never have a guest again, and so holds nothing."""
    return replace(server, host=None, power=None, holds_quota=False, unrestored=None)


def asked(server: Server, action: Action, caller: Caller, at: Context) -> ActionEvent:
    """The history's line for a request that is accepted."""
    return ActionEvent(
        server_id=server.id,
        request_id=caller.request_id,
        started_at=at.now,
        action=action,
        user_id=caller.user_id,
        project_id=caller.project_id,
    )


def disks_lost(server: Server, cause: str, at: Context, replaced: bool = False) -> ActionEvent:
    """An entry of its own in the history. The owner reads the cause, so it names no host."""
    request_id = uuid.uuid5(uuid.NAMESPACE_OID, f"disks {server.id} {server.generation}")
    return ActionEvent(
        server_id=server.id,
        request_id=f"req-{request_id}",
        started_at=at.now,
        action=Action.DISKS_REPLACED if replaced else Action.DISKS_DESTROYED,
        project_id=server.project_id,
        host=server.host,
        finished_at=at.now,
        failure=cause,
    )


def fault(message: str, detail: str, at: Context) -> Fault:
    if len(message) > MAX_FAULT_LENGTH:
        message, detail = message[: MAX_FAULT_LENGTH - 1] + "…", f"{message} {detail}"
    return Fault(message=message, detail=detail, at=at.now)


def ended(server: Server, at: Context, failure: str | None = None, detail: str = "") -> ActionEvent:
    """The history's line for the task that the server is leaving."""
    return ActionEvent(
        server_id=server.id,
        request_id=server.request_id,
        started_at=at.now if server.task_started_at is None else server.task_started_at,
        step=server.task,
        host=server.addressee,
        finished_at=at.now,
        failure=failure,
        detail=detail or None,
    )


def state_with(server: Server, power: Power | None) -> State:
    """A built server's state follows its guest. A missing guest is for the audit to report."""
    if server.state not in GUEST_STATES or power not in STATE_BY_POWER:
        return server.state
    return STATE_BY_POWER[power]
