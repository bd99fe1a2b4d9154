"""A server's NUMA topology, from the fit that its claim holds."""

from itertools import groupby

from conductor.api.compute.servers.lookup import named_server
from conductor.api.framework.routes import Json, Request, Route
from hostler.ledger import claims
from hostler.model.topology import CellFit

_HOST_RULE = "compute:server:topology:host:index"


def show(request: Request) -> Json:
    with request.ledger.snapshot() as db:
        server = named_server(request, db)
        held = claims.of_servers(db, [server.id])
    fit = next((claim.fit for claim in held if claim.host == server.host), None)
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


ROUTES = [
    Route("GET", "/servers/{server_id}/topology", "compute:server:topology:index", show, since=78)
]
