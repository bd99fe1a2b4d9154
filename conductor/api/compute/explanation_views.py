"""The JSON of explanations. It is public, and the model's values behind it are not."""

from collections.abc import Iterable

from conductor.api.compute.servers.status import awaits_lease, status_on
from conductor.api.framework import wire
from conductor.api.framework.routes import Json
from hostler.model.decisions import (
    BookingConflict,
    Candidate,
    DryRunResult,
    Explanation,
    Miss,
    Occasion,
    Refusal,
    Suggestion,
)
from hostler.model.guest_specs import Machine
from hostler.model.hosts import Host
from hostler.model.leases import Estimate, Lease
from hostler.model.servers import Move, Server, Task
from hostler.model.topology import KIB_PER_MB, Fit


def decision(
    server: Server, host: Host | None, explanation: Explanation | None, fit: Fit | None
) -> Json:
    if server.task in (Task.SCHEDULING, Task.MOVE_SCHEDULING) or (
        server.lease_id and awaits_lease(server.state, server.task)
    ):
        outcome, explanation = "waiting", None  # an earlier attempt's decision no longer stands
    elif explanation is None:
        outcome = "adopted" if server.launched_at else "undecided"
    else:
        outcome = "refused" if explanation.refusal else "placed"
    return {
        "server": {
            "id": server.id,
            "name": server.name,
            "project_id": server.project_id,
            "status": status_on(server, host),
            "host": server.host,
            "fault": server.fault and server.fault.message,
        },
        "outcome": outcome,
        "decided_at": explanation and wire.iso_time(explanation.at),
        "ranking": _ranking(explanation.ranking if explanation else ()),
        "numa": fit and _numa(fit),
        "machine": server.machine and _machine(server.machine),
        "refusal": explanation and explanation.refusal and _refusal(explanation.refusal),
    }


def for_owner(body: Json) -> Json:
    """The same fields, with nothing of hosts or of other projects in them."""
    project_id, moved, leased = body["server"]["project_id"], body["move"], body["lease"]

    def plain(refusal: Json | None) -> Json | None:
        if refusal is None:
            return None
        told = {name: refusal[name] for name in ("code", "message", "outlook", "suggestion")}
        if booking := refusal["booking"]:
            own = booking["project_id"] == project_id
            hidden = ("host",) if own else ("host", "lease_id", "name", "project_id")
            booking = booking | dict.fromkeys(hidden)
        return told | {"detail": "", "hosts": None, "removed": [], "misses": [], "booking": booking}

    return {
        **{name: body[name] for name in ("outcome", "decided_at", "machine", "waiting")},
        "server": body["server"] | {"host": None},
        "ranking": [],
        "numa": None,
        "refusal": plain(body["refusal"]),
        "move": moved and moved | {"source": None},
        "lease": leased and leased | {"shortage": plain(leased["shortage"])},
    }


def move(occasion: Occasion, listed: Move | None) -> Json:
    return {
        "uuid": occasion.uuid,
        "migration_type": occasion.kind,
        "source": occasion.source,
        "status": listed and listed.status,
        "fault": listed and listed.fault and listed.fault.message,
    }


def lease(lease: Lease, prospect: Estimate) -> Json:
    return {
        "id": lease.id,
        "state": lease.state,
        "waits_for": prospect.waits_for or None,
        "shortage": prospect.shortage and _refusal(prospect.shortage),
    }


def forecast(count: int, found: DryRunResult) -> Json:
    return {
        "count": count,
        "outcome": "refused" if found.refusal else "placed",
        "hosts": list(found.hosts),
        "room": found.room,
        "room_is_exact": found.room_is_exact,
        "ranking": _ranking(found.ranking),
        "refusal": found.refusal and _refusal(found.refusal),
    }


def _machine(machine: Machine) -> Json:
    return {
        "machine_type": machine.machine_type,
        "cpu_mode": machine.cpu_mode,
        "cpu_model": machine.cpu_model,
    }


def _ranking(candidates: Iterable[Candidate]) -> list[Json]:
    return [
        {"host": each.host, "total": round(sum(each.scores.values()), 6), "scores": each.scores}
        for each in candidates
    ]


def _numa(fit: Fit) -> Json:
    cells = [
        {
            "host_cell": cell.host_cell,
            "pages": cell.memory_mb * KIB_PER_MB // fit.page_kib,
            "vcpus": list(cell.vcpus),
            "pins": {str(vcpu): cpu for vcpu, cpu in cell.pins},
            "shared_cpus": list(cell.shared_cpus),
        }
        for cell in fit.cells
    ]
    return {
        "page_size_kib": fit.page_kib,
        "cells": cells,
        "emulator_cpus": list(fit.emulator_cpus),
        "idle_cpus": list(fit.idle_cpus),
    }


def _refusal(refusal: Refusal) -> Json:
    return {
        "code": refusal.cause.code,
        "message": refusal.message,
        "detail": refusal.detail,
        "outlook": refusal.outlook,
        "hosts": refusal.hosts,
        "removed": [{"rule": rule, "hosts": count} for rule, count in refusal.removed.items()],
        "misses": [_miss(miss) for miss in refusal.misses],
        "suggestion": refusal.suggestion and _suggestion(refusal.suggestion),
        "booking": refusal.booking and _booking(refusal.booking),
    }


def _booking(booking: BookingConflict) -> Json:
    return {
        "lease_id": booking.lease_id,
        "name": booking.name,
        "project_id": booking.project_id,
        "host": booking.host,
        "starts_at": wire.iso_time(booking.starts_at),
        "fits_for": booking.fits_for,
    }


def _miss(miss: Miss) -> Json:
    unmet = [
        {
            "rule": rule,
            "code": reason.code,
            "need": reason.need,
            "supply": reason.supply,
            "outlook": reason.outlook,
            "wants": reason.wants,
            "has": reason.has,
        }
        for rule, reasons in miss.unmet.items()
        for reason in reasons
    ]
    return {"host": miss.host, "unmet": unmet}


def _suggestion(suggestion: Suggestion) -> Json:
    return {"setting": suggestion.setting, "value": suggestion.value, "phrase": suggestion.phrase}
