"""Ways to take out the guards of ports and addresses."""

from unittest import mock

from msgspec.structs import replace

from conductor.lifecycle import interfaces, writes
from conductor.networking import ports
from conductor.servers import interfaces as interface_service
from hostler.ledger.networking import bindings, resources, server_ports
from hostler.ledger.networking import ports as port_rows
from hostler.ledger.servers import state_changes
from hostler.model.servers import Task


def _a_port_goes_though_its_detach_fails():
    ended = interfaces._ended

    def forgetting(server, *rest):
        if server.task is Task.DETACHING:
            server = interfaces.without_nic(server, server.plugged_port_id)
        return ended(server, *rest)

    return mock.patch.object(interfaces, "_ended", forgetting)


def _a_stale_guest_loses_its_ports():
    def free(tx, server_ids):
        server_ports.let_go(tx, resources.ports.having(tx, "server_id", server_ids))

    return mock.patch.object(server_ports, "_free", free)


def _ports_outlast_a_stale_guest():
    return mock.patch.object(server_ports, "release_left_behind", lambda *_: None)


def _given_ports_go_with_their_servers():
    return mock.patch.object(server_ports, "let_go", port_rows.delete)


def _addresses_are_not_recorded():
    return mock.patch.object(port_rows, "index", lambda *_: None)


def _no_placement_is_logged():
    return mock.patch.object(state_changes, "bindings", mock.Mock())


def _no_move_is_logged():
    return mock.patch.object(writes, "_may_be_rebound", lambda *_: False)


def _a_live_migration_binds_one_host():
    of = bindings.of

    def one_host(db, some):
        return {id_: replace(each, migrating_to=None) for id_, each in of(db, some).items()}

    return mock.patch.object(bindings, "of", one_host)


def _copies_of_ports_go_stale():
    return mock.patch.object(bindings, "refresh_nics", lambda *_: None)


def _any_port_may_change():
    return mock.patch.object(ports, "_check_device_allows", lambda *_: None)


def _any_host_may_attach():
    return mock.patch.object(interface_service, "_check_reach", lambda *_: None)


def _floating_ips_outlast_their_ports():
    having = resources.floating_ips.having
    return mock.patch.object(
        resources.floating_ips,
        "having",
        lambda db, column, values: [] if column == "port_id" else having(db, column, values),
    )


WITHOUT = {
    "failed-detaches": _a_port_goes_though_its_detach_fails,
    "kept-ports": _a_stale_guest_loses_its_ports,
    "late-releases": _ports_outlast_a_stale_guest,
    "given-ports": _given_ports_go_with_their_servers,
    "taken-addresses": _addresses_are_not_recorded,
    "logged-placements": _no_placement_is_logged,
    "logged-moves": _no_move_is_logged,
    "double-bindings": _a_live_migration_binds_one_host,
    "refreshed-nics": _copies_of_ports_go_stale,
    "ports-in-use": _any_port_may_change,
    "attach-reach": _any_host_may_attach,
    "disassociation": _floating_ips_outlast_their_ports,
}
