"""Comparing OVN with the ledger, and having the writer mend it."""

from collections.abc import Callable
from contextlib import closing
from typing import NamedTuple

from msgspec.structs import replace
from oslo_config.cfg import ConfigOpts

from conductor.audit.violations import Violation, violation
from conductor.ovn import facts
from conductor.ovn.mapping import render
from conductor.ovn.northbound import Northbound, project_of
from conductor.ovn.ovsdb import NORTHBOUND, Database
from conductor.ovn.rows import Key, Row
from conductor.ovn.sync import BATCH
from conductor.repair.steps import RepairAction, RepairStep
from conductor.tasks.placement import await_decision
from hostler.ledger.ledger import Ledger
from hostler.ledger.networking import ovn
from hostler.model.errors import Unavailable
from hostler.model.networking.ovn_status import OvnStatus
from hostler.runtime import timeslice

_PATIENCE_SECONDS = 15.0


class _Difference(NamedTuple):
    found: list[Row]
    wanted: list[Row] | None  # None if the resource cannot be mapped


def compare(conf: ConfigOpts, ledger: Ledger) -> tuple[list[Violation], list[str]]:
    """Violations and warnings. A difference counts if it is the same after the writer's turn."""
    if not conf.ovn.nb_connection:
        return [], []
    try:
        if not (first := _differences(conf, ledger)):
            return [], []
        now = ledger.clock()
        if why := _await_writer(ledger, lambda s: s.synced_for_all > now and not s.backlog):
            return [], [f"{len(first)} resources differ in OVN, and may only be waiting: {why}."]
        second = _differences(conf, ledger)
    except Unavailable as error:
        return [], [f"OVN was not compared with the ledger: {error}"]
    return [_violation(key, each) for key, each in second.items() if first.get(key) == each], []


def force_full_sync(conf: ConfigOpts, ledger: Ledger) -> list[RepairStep]:
    if not conf.ovn.nb_connection:
        return []
    with ledger.transaction() as tx:
        ovn.save_status(tx, replace(ovn.status(tx), full_sync_wanted=True))
    why = _await_writer(ledger, lambda s: not s.full_sync_wanted and s.synced_for_all > tx.now)
    outcome = f"Asked for a full sync of OVN, which has not ended: {why}."
    return RepairAction.SYNC_OVN.done(outcome if why else "Wrote every difference to OVN.")


def _await_writer(ledger: Ledger, is_done: Callable[[OvnStatus], bool]) -> str | None:
    """Why it is not done, if it is not."""

    def look() -> OvnStatus:
        with ledger.read() as db:
            return ovn.status(db)

    status = await_decision(
        look, lambda each: is_done(each) or bool(each.outage(ledger.clock())), _PATIENCE_SECONDS
    )
    if is_done(status):
        return None
    return status.outage(ledger.clock()) or f"the writer has {status.backlog} resources to go"


def _differences(conf: ConfigOpts, ledger: Ledger) -> dict[Key, _Difference]:
    with ledger.read() as db:
        cloud_ids = ovn.cloud_ids(db)
    with closing(Database(conf, NORTHBOUND).connect()) as connection:  # an idle one is dropped
        northbound = Northbound(connection, cloud_ids)
        northbound.last_writer()
        northbound.load()
    with ledger.read() as db:
        keys = list(dict.fromkeys([*facts.all_keys(db), *northbound.keys()]))
    differences = {}
    for start in range(0, len(keys), BATCH):
        batch = keys[start : start + BATCH]
        with ledger.snapshot() as db:
            known = facts.read(db, batch, northbound, conf.ovn.dns_servers)
        for key in timeslice.paced(batch, 10):
            try:
                wanted = render(known, key).rows
            except Exception:  # the writer's log has the cause
                wanted = None
            if wanted is None or northbound.differs(key, wanted):
                differences[key] = _Difference(northbound.rows(key), wanted)
    return differences


def _violation(key: Key, difference: _Difference) -> Violation:
    found, wanted = difference
    if wanted is None:
        what = "cannot be expressed in OVN"
    elif not wanted:
        what = "is gone, and OVN still has its rows"
    elif not found:
        what = "is not in OVN"
    else:
        tables = {row.table for row in found + wanted if row not in found or row not in wanted}
        what = f"differs in OVN's {', '.join(sorted(tables))}"
    project, message = project_of(wanted or found), f"The {key[0]} {key[1]} {what}."
    return violation("ovn-differs", message, project=project or None, resource=key[1])
