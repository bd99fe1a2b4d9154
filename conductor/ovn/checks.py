"""What `hostler check` asks of OVN."""

from contextlib import closing

from oslo_config.cfg import ConfigOpts

from conductor.ovn import northd
from conductor.ovn.northbound import Northbound
from conductor.ovn.ovsdb import NORTHBOUND, SOUTHBOUND, Database
from conductor.ovn.southbound import read_gateways
from conductor.tasks.placement import await_decision
from hostler.ledger import hosts
from hostler.ledger.ledger import Ledger
from hostler.ledger.networking import ovn
from hostler.model.errors import ConfigError, Unavailable
from hostler.runtime.checks import Check, Status

_UNUSED = "[ovn] nb_connection is not set."


def _connections(conf: ConfigOpts) -> str:
    if not conf.ovn.nb_connection:
        return f"{_UNUSED} Only simulated hosts can carry the networks that projects make."
    with closing(Ledger(conf.database.connection)) as ledger, ledger.read() as db:
        cloud_ids = ovn.cloud_ids(db)
    reached = []
    for name in NORTHBOUND, SOUTHBOUND:
        with closing(Database(conf, name).connect()) as connection:
            reached.append(str(connection.remote))
            if name == NORTHBOUND:
                Northbound(connection, cloud_ids).last_writer()
    return f"Its databases answer at {' and '.join(reached)}."


def _members(conf: ConfigOpts) -> str:
    if not conf.ovn.nb_connection:
        return _UNUSED
    problems = []
    for name in NORTHBOUND, SOUTHBOUND:
        database = Database(conf, name)
        for remote in database.remotes:
            try:
                database.connect_to(remote).close()
            except Unavailable as error:
                problems.append(str(error))
    if problems:
        raise ConfigError(" ".join(problems))
    return "Each address of each database answers."


def _northd(conf: ConfigOpts) -> str:
    if not conf.ovn.nb_connection:
        return _UNUSED
    with closing(Database(conf, NORTHBOUND).connect()) as connection:
        question, seconds = northd.ask(connection), conf.ovn.timeout
        if not await_decision(lambda: northd.has_answered(connection, question), bool, seconds):
            raise ConfigError(f"ovn-northd has not passed a change on in {seconds:g} s.")
    return "It passes changes on to the southbound database."


def _chassis(conf: ConfigOpts) -> str:
    with closing(Ledger(conf.database.connection)) as ledger, ledger.read() as db:
        named = {host.name: host.inventory.ovn_chassis for host in hosts.get_all(db)}
    chassis = {host: name for host, name in named.items() if name}
    if not chassis:
        return "No host has OVN."
    if not conf.ovn.nb_connection:
        raise ConfigError(f"{len(chassis)} hosts have OVN, such as {min(chassis)}, but {_UNUSED}")
    with closing(Database(conf, SOUTHBOUND).connect()) as connection:
        known = {row["name"] for row in connection.select("Chassis", ["name"])}
    if missing := sorted(host for host, name in chassis.items() if name not in known):
        raise ConfigError(f"OVN has no chassis for {len(missing)} hosts, such as {missing[0]}.")
    return f"OVN has a chassis for each of {len(chassis)} hosts."


def _gateways(conf: ConfigOpts) -> str:
    if not conf.ovn.nb_connection:
        return _UNUSED
    with closing(Database(conf, SOUTHBOUND).connect()) as connection:
        gateways = read_gateways(connection)
    with closing(Ledger(conf.database.connection)) as ledger, ledger.read() as db:
        physical = ovn.external_physical_networks(db)
    if not gateways:
        raise ConfigError("No chassis offers to be a gateway, so no router reaches the outside.")
    counts = {name: sum(name in reached for reached in gateways.values()) for name in physical}
    if unreached := [name for name, count in counts.items() if not count]:
        raise ConfigError(f"No gateway chassis reaches the physical network {unreached[0]}.")
    each = "".join(f" {name} has {count}." for name, count in counts.items())
    return f"{len(gateways)} chassis offer to be gateways.{each}"


CHECKS = [
    Check(
        "ovn",
        _connections,
        "Start OVN's databases, open their ports to this machine, and check the addresses and "
        "the files in [ovn].",
        needs="schema",
    ),
    Check("ovn-members", _members, "Start that member of the cluster.", "ovn", Status.WARNING),
    Check("ovn-northd", _northd, "Start ovn-northd, or read its log.", needs="ovn"),
    Check(
        "ovn-chassis",
        _chassis,
        "Set [ovn] for conductors. On that host, start ovn-controller and check its ovn-remote.",
        "ovn",
        Status.WARNING,
    ),
    Check(
        "ovn-gateways",
        _gateways,
        "On two or more chassis, set ovn-cms-options=enable-chassis-as-gw, and name the physical "
        "network in ovn-bridge-mappings.",
        "ovn",
        Status.WARNING,
    ),
]
