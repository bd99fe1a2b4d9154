"""Showing and updating one server, and showing its addresses and its NUMA topology."""

from itertools import groupby

from conductor.api.compute.servers import labels, views
from conductor.api.framework import fields
from conductor.api.framework.routes import Json, Request, Route
from conductor.policy import ADMIN, MEMBER, READER, define, family
from conductor.servers import operations as servers
from conductor.servers import queries
from hostler.model.errors import NotFound
from hostler.model.topology import CellFit

_HOST_RULE = define("compute:server:topology:host:index", ADMIN)


def show(request: Request, server_id: str) -> Json:
    user_data_rule = views.EXTENDED_RULE if request.version >= 3 else None
    return views.shown(
        request, queries.show(request, server_id, request.version >= 26, user_data_rule)
    )


def update(request: Request, server_id: str) -> Json:
    updated = servers.update(request, server_id, labels.edit_of(request.body["server"]))
    return views.shown(request, updated, extended=request.version >= 75)


def show_ips(request: Request, server_id: str, network: str | None = None) -> Json:
    found = views.addresses(queries.show(request, server_id), extended=False)
    if network is None:
        return {"addresses": found}
    if network not in found:
        raise NotFound(f"The server is not on the network {network}.")
    return {network: found[network]}


def show_topology(request: Request, server_id: str) -> Json:
    server, fit = queries.numa_fit(request, server_id)
    if fit is None:
        return {"nodes": [], "pagesize_kb": None}
    shape = server.spec.needs.cpu_topology
    sees_host = request.may(_HOST_RULE, server.project_id, server.user_id)
    nodes = [
        _guest_side(cell, shape.threads if shape else 1) | (_host_side(cell) if sees_host else {})
        for cell in fit.cells
    ]
    return {"nodes": nodes, "pagesize_kb": fit.page_kib}


def _guest_side(cell: CellFit, threads: int) -> Json:
    vcpus = sorted(cell.vcpus)
    cores = (list(core) for _, core in groupby(vcpus, key=lambda vcpu: vcpu // threads))
    return {
        "memory_mb": cell.memory_mb,
        "vcpu_set": vcpus,
        "siblings": [core for core in cores if len(core) > 1],
    }


def _host_side(cell: CellFit) -> Json:
    return {"host_node": cell.host_cell, "cpu_pinning": {str(vcpu): cpu for vcpu, cpu in cell.pins}}


def _update_schema(version: int) -> fields.Schema:
    return fields.wrapped("server", fields.record(labels.editable_fields(version)))


_rule = family("os_compute_api")
_TOPOLOGY_RULE = define("compute:server:topology:index", READER)
_ONE = "/servers/{server_id}"

ROUTES = [
    Route("GET", _ONE, queries.SHOW_RULE, show),
    Route("PUT", _ONE, _rule("servers:update", MEMBER), update, body=_update_schema),
    Route("GET", f"{_ONE}/ips", _rule("ips:index", READER), show_ips),
    Route("GET", _ONE + "/ips/{network}", _rule("ips:show", READER), show_ips),
    Route("GET", f"{_ONE}/topology", _TOPOLOGY_RULE, show_topology, since=78),
]
