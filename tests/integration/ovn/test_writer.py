"""The writer against a real northbound database."""

import json
import logging
from contextlib import closing, nullcontext
from itertools import count
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from conductor.ovn import audit, northbound, northd, sync
from conductor.ovn.mapping.values import drop_group_name, switch_name
from conductor.ovn.ovsdb import Connection
from conductor.ovn.writer import Writer
from hostler import conf
from hostler.ledger.backup import dump, restore
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate
from hostler.ledger.networking import ovn
from hostler.ledger.schema import changes
from hostler.model.networking.ovn_status import NORTHD_IS_AWAY
from hostler.model.networking.ports import AddressPair, DhcpOption
from hostler.runtime import health
from hostler.runtime.monitor import healthcheck
from tests.integration.ovn.northbound import open_ports, port_names, rule_ids, table
from tests.support.ovn.rows import Rows
from tests.support.waiting import until


class Killed(BaseException):
    pass


@pytest.fixture
def transactions(monkeypatch):
    """The operations of each transaction that wrote something."""
    made, transact = [], Connection.transact

    def noting(self, operations):
        results = transact(self, operations)
        writes = {each["table"] for each in operations if each["op"] not in ("select", "wait")}
        if writes - {"NB_Global"}:
            made.append(operations)
        return results

    monkeypatch.setattr(Connection, "transact", noting)
    return made


@pytest.fixture
def full_syncs(monkeypatch):
    begun, start_over = [], sync.Sync.start_over
    monkeypatch.setattr(sync.Sync, "start_over", lambda *a: (begun.append(1), start_over(*a)))
    return begun


def status(ledger):
    with ledger.read() as db:
        return ovn.status(db)


def populate(rows):
    """One of everything. Returns the ports of guests."""
    subnet, group = rows.subnet(), rows.group()
    rows.rule(group, remote_group_id=group.id)
    external = rows.subnet(rows.network(physical_network="p", mtu=1500), "198.51.100.0/24")
    special = {
        "allowed_address_pairs": (AddressPair("10.0.9.9", "fa:00:00:00:00:01"),),
        "extra_dhcp_opts": (DhcpOption("mtu", "1300"),),
    }
    ports = [rows.port(subnet, 9, [group], **special), *rows.ports(subnet, range(10, 14), [group])]
    rows.floating_ip(external, 9, rows.router(subnet, external=external), ports[0])
    return ports


def test_each_kind_comes_and_goes_with_no_full_sync(rows, writer, central, differences, full_syncs):
    writer.run()
    subnet, group = rows.subnet(network := rows.network()), rows.group()
    rule = rows.rule(group, remote_group_id=group.id)
    port = rows.port(subnet, 10, [group], extra_dhcp_opts=(DhcpOption("ntp-server", "10.0.0.9"),))
    plain = rows.port(subnet, 11)
    external = rows.subnet(outside := rows.network(physical_network="p"), "198.51.100.0/24")
    router = rows.router(subnet, external=external)
    floating_ip = rows.floating_ip(external, 9, router, port)
    pairs = (AddressPair("10.0.9.9", port.mac_address),)
    for change in (
        lambda: None,
        lambda: rows.change(network, mtu=1300),
        lambda: rows.change(subnet, dns_nameservers=("10.0.0.53",)),
        lambda: rows.change(subnet, enable_dhcp=False),
        lambda: rows.change(subnet, enable_dhcp=True),
        lambda: rows.change(external, gateway_ip="198.51.100.254"),
        lambda: rows.change(router, enable_snat=False),
        lambda: rows.change(port, allowed_address_pairs=pairs),
        lambda: rows.port(subnet, 9 * 256 + 9),  # which reserves that address
        lambda: rows.delete(replace(port, allowed_address_pairs=pairs)),
        lambda: rows.delete(group, rule, plain, floating_ip),
        lambda: rows.delete(router, subnet, external, network, outside),
    ):
        change()
        writer.run()
        assert differences() == {}
    assert not writer._northbound.edited
    assert len(full_syncs) == 1
    assert table(central, "logical_switch", "name") == table(central, "acl", "match") == []


def test_each_database_serves_the_writer(any_ledger, central):
    rows, options = Rows(any_ledger), conf.defaults(ovn=central.options)
    with closing(Writer(options, any_ledger)) as writer:
        writer.run()
        ports = populate(rows)
        writer.run()
        assert port_names(central) >= {port.id for port in ports}
        assert audit.compare(options, any_ledger) == ([], [])
        assert status(any_ledger).synced_at > ports[0].updated_at


def test_a_restart_writes_nothing_but_its_fence(rows, make_writer, transactions):
    populate(rows)
    (first := make_writer()).run()
    first.close()
    transactions.clear()
    make_writer().run()
    assert len(transactions) == 1


def test_an_emptied_database_is_filled_again(rows, writer, central, later, differences):
    ports = populate(rows)
    writer.run()
    central.empty_northbound()
    for _ in range(2):  # one to find the connection gone
        later(2)
        writer.run()
    assert port_names(central) >= {port.id for port in ports}
    assert differences() == {}


@pytest.mark.parametrize(
    "edit",
    [
        "pg-del {drop}",
        "acl-del {drop}",
        "clear port_group {drop} ports",
        "lsp-del {port}",
        "lsp-set-port-security {port}",
        "ls-del {switch}",
        "--all destroy dhcp_options",
        "destroy address_set hostler_writer",
    ],
)
def test_an_edit_is_undone(rows, writer, central, later, differences, edit):
    port = populate(rows)[1]
    writer.run()
    names = {"drop": drop_group_name(port.network_id), "switch": switch_name(port.network_id)}
    central.nbctl(*edit.format(port=port.id, **names).split())
    for _ in range(2):
        later(2)
        writer.run()
    assert differences() == {}
    assert open_ports(central) == []
    assert writer.is_writing


def test_a_port_is_not_added_while_its_default_drop_is_missing(rows, writer, central):
    subnet = rows.subnet()
    writer.run()
    central.nbctl("pg-del", drop_group_name(subnet.network_id))
    writer._checked_at = rows.ledger.clock()  # so it has not heard
    port = rows.port(subnet)
    writer.run()
    assert open_ports(central) == []
    writer.run()
    assert (port_names(central), open_ports(central)) == ({port.id}, [])


@pytest.mark.parametrize(
    "lose_track",
    [lambda tx: tx.delete(changes), lambda tx: restore.after_rewind(tx, 0)],
    ids=["gap", "rewind"],
)
def test_what_the_log_does_not_tell_is_found(rows, writer, central, lose_track):
    subnet = rows.subnet()
    gone = rows.port(subnet, 10)
    writer.run()
    rows.delete(gone)
    new = rows.port(subnet, 11)
    with rows.ledger.transaction() as tx:
        tx.update(changes, networking=None)
        lose_track(tx)
    writer.run()
    assert port_names(central) == {new.id}


def test_foreign_rows_are_left_alone(rows, make_writer, central, differences):
    central.nbctl("ls-add", "theirs", "--", "lsp-add", "theirs", "a", "--", "pg-add", "pg", "a")
    central.nbctl("acl-add", "pg", "to-lport", "1", "tcp", "drop", "--", "lr-add", "r")
    ports = populate(rows)
    (first := make_writer()).run()
    central.nbctl("lsp-add", switch_name(ports[0].network_id), "guest")
    first.close()
    rows.delete(*ports)
    make_writer().run()
    assert port_names(central) >= {"a", "guest"}
    assert "tcp" in central.nbctl("acl-list", "pg")
    assert "(r)" in central.nbctl("lr-list")
    assert differences() == {}


def exposures(rows, make_writer, central, monkeypatch):
    """Kill a writer after each transaction of a full sync, and yield what that has left open."""
    subnet, group = rows.subnet(), rows.group()
    deleted = rows.rule(group)
    (first := make_writer()).run()
    first.close()
    rows.delete(deleted)
    ports = {p.id for p in rows.ports(subnet, range(10, 14), [group]) + populate(rows)}
    monkeypatch.setattr(sync, "BATCH", 3)
    transact = Connection.transact

    def dying(self, operations):
        results = transact(self, operations)
        if any(each["op"] == "mutate" for each in operations):
            raise Killed
        return results

    monkeypatch.setattr(Connection, "transact", dying)
    for deaths in count():
        writer = make_writer()
        try:
            writer.run()
        except Killed:
            writer.close()
            yield from open_ports(central)
            if deleted.id in rule_ids(central):
                yield from port_names(central) & ports
        else:
            assert deaths > 5
            assert port_names(central) >= ports
            return


def test_a_writer_killed_halfway_leaves_no_port_open(rows, make_writer, central, monkeypatch):
    assert list(exposures(rows, make_writer, central, monkeypatch)) == []


def test_it_would_if_groups_were_joined_afterwards(rows, make_writer, central, monkeypatch):
    write = northbound.Northbound.write

    def in_two_steps(self, wanted):
        def without_groups(row):
            kept = tuple(p for p in row.parents if (p.table, p.column) != ("Port_Group", "ports"))
            return row._replace(parents=kept)

        write(self, {key: list(map(without_groups, some)) for key, some in wanted.items()})
        write(self, wanted)

    monkeypatch.setattr(northbound.Northbound, "write", in_two_steps)
    assert next(exposures(rows, make_writer, central, monkeypatch))


def test_it_would_if_deleted_rules_went_last(rows, make_writer, central, monkeypatch):
    monkeypatch.setattr(northbound.Northbound, "keys", lambda self: [])
    assert next(exposures(rows, make_writer, central, monkeypatch))


def test_a_second_conductor_waits_until_the_first_falls_silent(rows, make_writer, central, later):
    first, second = make_writer("first"), make_writer("second")
    first.run()
    port = rows.port(rows.subnet())
    second.run()
    assert port_names(central) == set()
    later(11)
    second.run()
    first.run()
    first.run()
    assert port_names(central) == {port.id}
    assert (first.is_writing, status(rows.ledger).writer_name) == (False, "second")


@pytest.mark.parametrize("fenced", [True, False])
def test_a_writer_that_wakes_late_writes_nothing(
    rows, make_writer, central, later, monkeypatch, fenced
):
    """It has read a rule, and freezes. The rule is deleted, and another conductor takes over."""
    if not fenced:
        nothing = {"op": "comment", "comment": ""}
        monkeypatch.setattr(northbound, "_require_writer", lambda _: nothing)
    first, second, group = make_writer("first"), make_writer("second"), rows.group()
    first.run()
    rule, write = rows.rule(group), first._northbound.write

    def frozen(wanted):
        if wanted:
            rows.delete(rule)
            later(11)
            second.run()
            write(wanted)
            raise Killed  # or it would go on to read the log

    first._northbound.write = frozen
    with nullcontext() if fenced else pytest.raises(Killed):
        first.run()
    assert second.is_writing
    assert rule_ids(central) == (set() if fenced else {rule.id})


def test_one_bad_resource_stalls_no_other(rows, writer, central, later, caplog):
    ports = rows.ports(rows.subnet(), range(10, 20))
    unmappable = rows.rule(rows.group(), protocol_number=47, port_range_min=1)
    central.nbctl("ls-add", "theirs", "--", "lsp-add", "theirs", ports[3].id)
    writer.run()
    later(31)
    writer.run()
    assert port_names(central) == {port.id for port in ports}
    assert status(rows.ledger).refused.keys() == {ports[3].id, unmappable.id}
    assert [r.levelno for r in caplog.records if ports[3].id in r.message] == [logging.ERROR]

    central.nbctl("ls-del", "theirs")
    rows.delete(unmappable)
    later(31)
    writer.run()
    assert (len(port_names(central)), status(rows.ledger).refused) == (10, {})


def test_a_flood_does_not_hold_up_another_projects_rule(rows, writer, transactions, monkeypatch):
    others = Rows(rows.ledger, "other")
    subnet, group = rows.subnet(), others.group()
    writer.run()
    transactions.clear()
    flood = rows.ports(subnet, range(10, 510))
    rule = others.rule(group)
    monkeypatch.setattr("conductor.ovn.writer._REPORT_SECONDS", 0)
    seen, write_batch = [], writer._sync.write_batch
    writer._sync.write_batch = lambda: (seen.append(status(rows.ledger)), write_batch())
    writer.run()
    assert rule.id in str(transactions[0])
    assert max(sum(each["op"] == "insert" for each in made) for made in transactions) == 100
    now = rows.ledger.clock()
    assert seen[1].why_pending("other", rule.updated_at, [], now) is None
    assert seen[1].why_pending("project", flood[0].updated_at, [], now)


def test_a_change_names_only_its_own_rows(rows, writer, transactions):
    subnet, group = rows.subnet(), rows.group()
    sizes = []
    for first, more in (10, 1), (100, 300):
        rows.ports(subnet, range(first + 1, first + more + 1), [group])
        writer.run()
        transactions.clear()
        rows.port(subnet, first + 1000, [group])
        rows.rule(group)
        writer.run()
        sizes.append(len(str(transactions)))
    assert sizes[1] < sizes[0] + 10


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
