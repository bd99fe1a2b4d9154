"""What the writer says of outages, of another cloud, and of how far it has come."""

import json
import logging
from contextlib import closing
from types import SimpleNamespace

import pytest

from conductor.ovn import audit, northd, sync
from conductor.ovn.writer import Writer
from hostler import conf
from hostler.ledger.backup import dump, restore
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate
from hostler.model.networking.ovn_status import NORTHD_IS_AWAY
from hostler.runtime import health
from hostler.runtime.monitor import healthcheck
from tests.integration.ovn.northbound import port_names, table
from tests.integration.ovn.test_writer import status
from tests.support.ovn.rows import Rows
from tests.support.waiting import until


@pytest.mark.parametrize("fault", ["stop", "freeze"])
def test_an_outage_is_told_once_and_ends(rows, make_writer, central, later, caplog, fault):
    writer, subnet = make_writer(timeout=0.2), rows.subnet()
    writer.run()
    getattr(central, fault)("nb")
    port = rows.port(subnet)
    for _ in range(3):
        later(2)
        writer.run()
    why = status(rows.ledger).why_pending("project", port.updated_at, [], rows.ledger.clock())
    assert why == "OVN's northbound database cannot be reached"
    answer = json.loads(healthcheck({"REQUEST_METHOD": "GET"}, lambda *_: None)[0])
    assert (answer["warnings"], "ovn" in answer["failing"]) == ({"ovn": why}, False)
    assert len([r for r in caplog.records if r.levelno >= logging.WARNING]) == 1

    central.start() if fault == "stop" else central.thaw("nb")
    until(lambda: (later(2), writer.run(), writer.is_writing)[-1], "the writer to connect")
    assert (port_names(central), health.warnings()) == ({port.id}, {})
    assert status(rows.ledger).problem is None


@pytest.mark.parametrize("restarted", [False, True])
def test_a_deleted_rule_is_pending_while_northd_is_away(
    rows, make_writer, central, later, restarted
):
    writer, group = make_writer(timeout=1), rows.group()
    rule = rows.rule(group)

    def why(change):
        later(3)
        writer.run()
        return status(rows.ledger).why_pending(
            "project", change.updated_at, [], rows.ledger.clock()
        )

    writer.run()
    central.stop("northd")
    rows.delete(rule)
    group = rows.change(group)
    until(lambda: why(group) == NORTHD_IS_AWAY, "northd to be missed", timeout=15)
    if restarted:
        writer.close()
        writer = make_writer(timeout=1)
        until(lambda: why(group) == NORTHD_IS_AWAY, "northd to be missed again")
    central.start()
    until(lambda: not why(group), "northd to be seen again")


def test_northd_is_asked_only_after_a_write(rows, make_writer, central, later, monkeypatch):
    writer, asked = make_writer(), []
    monkeypatch.setattr(northd, "time", SimpleNamespace(monotonic=lambda: rows.ledger.clock()))
    for _ in range(2):
        rows.group()
        for _ in range(4):
            later(6)
            writer.run()
            central.nbctl("--wait=sb", "sync")
        asked.append(int(central.nbctl("get", "nb_global", ".", "nb_cfg")))
    assert asked == [4 + 1, 8 + 2]  # those of ovn-nbctl, and the writer's


@pytest.fixture
def other_cloud(central, tmp_path):
    """An empty ledger, and its writer to the same OVN."""
    migrate.upgrade(url := f"sqlite:///{tmp_path}/other.db")
    options = conf.defaults(ovn=central.options)
    with closing(Ledger(url)) as ledger, closing(Writer(options, ledger)) as writer:
        yield ledger, writer


def test_another_cloud_leaves_a_database_alone_until_it_is_handed_over(
    rows, writer, central, other_cloud
):
    port, (ledger, other) = rows.port(rows.subnet()), other_cloud
    writer.run()
    other.run()
    assert port_names(central) == {port.id}
    assert "belongs to another cloud" in status(ledger).problem
    _, (warning,) = audit.compare(conf.defaults(ovn=central.options), ledger)
    assert "belongs to another cloud" in warning

    writer.close()
    central.nbctl("destroy", "address_set", "hostler_writer")
    until(lambda: (other.run(), other.is_writing)[-1], "the other cloud to take over")
    assert port_names(central) == set()


def test_a_backup_in_a_new_database_is_the_same_cloud(rows, writer, central, other_cloud, tmp_path):
    subnet, (ledger, other) = rows.subnet(), other_cloud
    kept = rows.port(subnet, 10)
    writer.run()
    writer.close()
    with (tmp_path / "backup").open("wb") as file:
        dump.save(rows.ledger, file)
    other.run()
    with ledger.read() as db:
        assert not dump.is_in_use(db)
    with (tmp_path / "backup").open("rb") as file:
        dump.restore(ledger, file)
    new = Rows(ledger).port(subnet, 11)
    until(lambda: (other.run(), other.is_writing)[-1], "the restored cloud to take over")
    assert port_names(central) == {kept.id, new.id}


@pytest.mark.parametrize("cause", ["routine", "edit", "start", "gap", "emptied"])
def test_a_new_port_waits_for_a_full_sync_only_if_it_must(
    rows, make_writer, central, later, monkeypatch, cause
):
    writer, subnet, group = make_writer(), rows.subnet(), rows.group()
    old = rows.ports(subnet, range(10, 50), [group])
    later(100)
    writer.run()
    later(3601 if cause == "routine" else 2)
    if cause == "edit":
        central.nbctl("lsp-set-addresses", old[0].id)
    elif cause == "gap":
        rows.ledger.write(lambda tx: restore.after_rewind(tx, 0))
    elif cause != "routine":
        writer.close()
        writer = make_writer()
    if cause == "emptied":
        central.empty_northbound()
    changed = rows.change(old[-1], security_group_ids=())
    monkeypatch.setattr(sync, "BATCH", 2)
    monkeypatch.setattr("conductor.ovn.writer._REPORT_SECONDS", 0)
    new, in_force, write_batch = [], [], sync.Sync.write_batch

    def looking(self):
        new[:] = new or [rows.port(subnet, 9)]
        now = status(rows.ledger)
        if not now.why_pending("project", changed.updated_at, [], rows.ledger.clock()):
            (found,) = (
                r for r in table(central, "port_group", "name", "ports") if "sg" in r["name"]
            )
            assert len(found["ports"]) == len(old) - 1
        in_force.append(not now.why_pending("project", new[0].updated_at, [], rows.ledger.clock()))
        write_batch(self)

    monkeypatch.setattr(sync.Sync, "write_batch", looking)
    writer.run()
    assert len(in_force) > 20
    assert any(in_force[:10]) == (cause not in ("gap", "emptied"))


def test_progress_is_told_while_changes_keep_coming(ledger, rows, writer, monkeypatch):
    group = rows.group()
    writer.run()
    first, find_work, waits = rows.rule(group), writer._find_work, []

    def find_work_with_one_more():
        waits.append(status(ledger).why_pending(first.project_id, first.updated_at, [], 0))
        if len(waits) < 4:
            rows.rule(group, port_range_min=len(waits))
        find_work()

    monkeypatch.setattr(writer, "_find_work", find_work_with_one_more)
    monkeypatch.setattr("conductor.ovn.writer._REPORT_SECONDS", 0)
    writer.run()
    assert waits[0] and waits[1:] == [None] * 3


def test_a_commit_that_was_under_way_is_not_reported_as_written(rows, writer):
    """Its time is before the writer's last look at the log, which did not show it."""
    group, clock, began = rows.group(), rows.ledger.clock, rows.ledger.clock()
    report, late = writer._report, []

    def committing_first():
        rows.ledger.clock = lambda: began
        late.append(rows.rule(group))
        rows.ledger.clock = clock
        report()

    writer._report = committing_first
    writer.run()
    assert status(rows.ledger).why_pending("project", late[0].updated_at, [], clock())
    assert not status(rows.ledger).why_pending("project", group.updated_at, [], clock())
