"""What a caller may see and change of a server's interfaces."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from conductor.context import Context, read
from conductor.servers import queries
from conductor.servers.networks import EXTERNAL_RULE, NicRequest
from conductor.servers.nic_rights import nic_with_rights
from hostler.ledger.networking import bindings, server_ports
from hostler.model.errors import Conflict, NotFound
from hostler.model.networking.ports import Port
from hostler.runtime.fair_semaphore import Permit

_OVERTAKEN = "Another request for the server came first."


class Interface(NamedTuple):
    port: Port
    active: bool


def of_server(context: Context, server_id: str) -> list[Interface]:
    """In the guest's order."""
    with read(context) as db:
        ports = server_ports.of(db, queries.find(context, db, server_id))
        bound = bindings.of(db, ports)
    return [Interface(port, bound[port.id].active) for port in ports]


def get(context: Context, server_id: str, port_id: str) -> Interface:
    for interface in of_server(context, server_id):
        if interface.port.id == port_id.lower():
            return interface
    raise NotFound(f"Port {port_id} is not attached to server {server_id}.")


def attach(context: Context, server_id: str, asked: NicRequest | None) -> Interface:
    server_id, service = queries.get(context, server_id).id, context.manager.interfaces
    asked = asked and nic_with_rights(context, asked)
    with _turn(context):
        port_id = service.begin_attach(
            context.caller, server_id, asked, context.is_admin, context.may(EXTERNAL_RULE)
        )
        result = service.await_result(context.caller, server_id, port_id)
    if result.failure or not result.has_port:
        kept = f" The server still has the port {port_id}." if result.has_port else ""
        raise Conflict(f"The interface was not attached. {result.failure or _OVERTAKEN}{kept}")
    return get(context, server_id, port_id)


def detach(context: Context, server_id: str, port_id: str) -> None:
    _detach(context, queries.get(context, server_id).id, port_id.lower())


def detach_to_delete(context: Context, port: Port, before_waiting: Callable[[], None]) -> bool:
    """For a caller who may delete this port. Returns whether a server had it."""
    if port.server_id is None:
        return False
    before_waiting()
    with suppress(NotFound):
        if not _detach(context, port.server_id, port.id):
            raise Conflict(f"Port {port.id} is still being detached from its server. Ask again.")
    return True


def _detach(context: Context, server_id: str, port_id: str) -> bool:
    """Whether it is over."""
    service = context.manager.interfaces
    with _turn(context):
        service.begin_detach(context.caller, server_id, port_id, context.is_admin)
        result = service.await_result(context.caller, server_id, port_id)
    if result.is_over and result.has_port:
        raise Conflict(f"The interface was not detached. {result.failure or _OVERTAKEN}")
    return result.is_over


def _turn(context: Context) -> Permit:
    """Each request reads the ledger again and again while it waits for a host."""
    return context.backend.interface_changes.take(context.caller.project_id)
