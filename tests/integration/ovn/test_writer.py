"""The writer against a real northbound database."""

import logging
from contextlib import closing, nullcontext
from itertools import count

import pytest
from msgspec.structs import replace

from conductor.ovn import audit, northbound, sync
from conductor.ovn.mapping.values import drop_group_name, switch_name
from conductor.ovn.ovsdb import Connection
from conductor.ovn.writer import Writer
from hostler import conf
from hostler.ledger.backup import restore
from hostler.ledger.networking import ovn
from hostler.ledger.schema import changes
from hostler.model.networking.ports import AddressPair, DhcpOption
from tests.integration.ovn.northbound import open_ports, port_names, rule_ids, table
from tests.support.ovn.rows import Rows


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
