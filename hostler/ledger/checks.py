"""The checks of the database, and of names that match nothing and so silently have no effect."""

import difflib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing
from ipaddress import ip_interface
from typing import Any

import sqlalchemy as sa
from oslo_config.cfg import ConfigOpts

from hostler.conf.networks import declared_networks
from hostler.ledger import aggregates, images
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations.version import require_current
from hostler.ledger.schema import counter, flavors, hosts, projects, servers
from hostler.ledger.session import Reader
from hostler.model.aggregates import FLAVORS, PROJECTS, RATIOS, ZONE, merge
from hostler.model.errors import ConfigError
from hostler.model.guest_specs import Nic
from hostler.model.ids import looks_like_project_id
from hostler.model.networking.declared import DeclaredNetwork
from hostler.runtime.checks import Check, Status
from hostler.runtime.text import suggestion

_LIMITS = ("max_instances_per_host", "max_io_ops_per_host")
_MULTIPLIER = "_weight_multiplier"  # an installed weigher may have any name before it
# An aggregate may have any key, so only one that is this like a known one counts as misspelt.
_LEAST_LIKENESS = 0.87


def unknown_names(db: Reader, conf: ConfigOpts) -> Iterator[str]:
    """A sentence for each. The thing may simply have yet to be made."""
    ids = _all(db, projects.c.id)
    uses_keystone = conf.api.auth_strategy == "keystone" or not ids

    def unknown_projects(where: str, given: Iterable[str], known: set[str]) -> Iterator[str]:
        if not uses_keystone:
            return _unknown(where, "project", given, known)
        names = (name for name in given if not looks_like_project_id(name))
        return (f"{where}: {name} is no ID, and Keystone's projects go by ID" for name in names)

    weighted, placing = conf.leases.project_weights, conf.filter_scheduler
    yield from unknown_projects(
        "[leases] project_weights", weighted, ids | _all(db, projects.c.name)
    )
    if named := placing.isolated_hosts:
        known = _all(db, hosts.c.name)
        yield from _unknown("[filter_scheduler] isolated_hosts", "host", named, known)
    if named := placing.isolated_images:
        known = set(images.get_many(db, named))
        yield from _unknown("[filter_scheduler] isolated_images", "image", named, known)
    flavor_names = _all(db, flavors.c.name)
    multipliers = [option for option in placing if option.endswith(_MULTIPLIER)]
    keys = [ZONE, PROJECTS, FLAVORS, *RATIOS, *_LIMITS, *multipliers]
    for aggregate in aggregates.get_all(db):
        for key, values in merge([aggregate.metadata]).items():
            where = f"{key} of the aggregate {aggregate.name}"
            if key.startswith(PROJECTS):
                yield from unknown_projects(where, values, ids)
            elif key == FLAVORS:
                yield from _unknown(where, "flavor named", values, flavor_names)
            elif key not in keys and not key.endswith(_MULTIPLIER):
                for meant in difflib.get_close_matches(key.lower(), keys, 1, _LEAST_LIKENESS):
                    yield f"{where}: Hostler gives that key no meaning; did you mean {meant}?"


def undeclared_networks(db: Reader, conf: ConfigOpts) -> list[str]:
    """A sentence for each network or subnet that servers use, and the configuration lacks.

    `db` is a snapshot, since it streams the servers.
    """
    declared = {network.id: network for network in declared_networks(conf)}
    query = sa.select(servers.c.nics).where(servers.c.holds_quota, servers.c.nics != ())
    lacking: Counter[str] = Counter()
    for nics in db.execute(query.execution_options(yield_per=1000)).scalars():
        lacking.update({lack for nic in nics for lack in _lacks(nic, declared.get(nic.network_id))})
    return [f"{lack} (servers on it: {number})" for lack, number in sorted(lacking.items())]


def _lacks(nic: Nic, network: DeclaredNetwork | None) -> Iterator[str]:
    if network is None:
        yield f"No [network.NAME] section declares the network {nic.network_id}"
        return
    for subnet in (ip_interface(address).network for address in nic.addresses):
        if not any(each.first in subnet for each in network.ranges):
            yield f"[network.{network.name}] lacks the subnet {subnet}"


def _unknown(where: str, kind: str, given: Iterable[str], known: Collection[str]) -> Iterator[str]:
    for name in given:
        if name not in known:
            yield f"{where}: there is no {kind} {name}{suggestion(name, known)}"


def _all(db: Reader, column: sa.Column[Any]) -> set[str]:
    return set(db.scalars(sa.select(column)))


def _reach(conf: ConfigOpts) -> str:
    with closing(Ledger(conf.database.connection)) as ledger, ledger.read():
        return f"{ledger.database.label} accepts a connection."


def _schema(conf: ConfigOpts) -> str:
    with closing(Ledger(conf.database.connection)) as ledger:
        return f"It is at {require_current(ledger)}."


def _writes(conf: ConfigOpts) -> str:
    with closing(Ledger(conf.database.connection)) as ledger:
        ledger.write(lambda tx: tx.update(counter, written_at=tx.now))
        ledger.database.check_space(thorough=True)
    return "It takes writes, and its disk has room."


def _names(conf: ConfigOpts) -> str:
    with closing(Ledger(conf.database.connection)) as ledger, ledger.read() as db:
        if unknown := list(unknown_names(db, conf)):
            raise ConfigError(" | ".join(unknown))
    return "Each project, host, image and flavor that an option or an aggregate names exists."


DATABASE = [
    Check(
        "database",
        _reach,
        "Start the database server, create the database and its user, and check "
        "[database] connection.",
    ),
    Check("schema", _schema, "Run `hostler db sync`, as the database's owner.", needs="database"),
    Check(
        "writes",
        _writes,
        "Make room on the database's disk, or have [database] connection lead to the one server "
        "that takes writes.",
        needs="schema",
    ),
    Check("names", _names, "Mend the name, or make what it names.", "schema", Status.WARNING),
]
