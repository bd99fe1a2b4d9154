"""Bookings against the rules that keep servers and hosts apart, whatever room there is.

A server that has started stays where it is when a label or a trait changes, so of claims only the
zone is checked: no edit may change the zone of a host that has any.
"""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from oslo_config.cfg import ConfigOpts

from conductor.audit.host_attributes import PROJECTS_KEY, unmet
from conductor.audit.violations import Violation, violation
from hostler.ledger.audit import HostRow, Rows, ServerRow
from hostler.model.leases import LeaseState
from hostler.model.servers import Spec


class Isolation(Struct, frozen=True, kw_only=True):
    """The schedulers' options that these rules read."""

    confine_named: bool = False
    confine_all: bool = False
    hosts: frozenset[str] = frozenset()
    images: frozenset[str] = frozenset()
    hosts_take_no_others: bool = True
    property_prefix: str = ""

    @classmethod
    def of(cls, conf: ConfigOpts) -> "Isolation":
        options = conf.filter_scheduler
        namespace = options.aggregate_image_properties_isolation_namespace
        separator = options.aggregate_image_properties_isolation_separator
        return cls(
            confine_named=conf.scheduler.limit_tenants_to_placement_aggregate,
            confine_all=conf.scheduler.placement_aggregate_required_for_tenants,
            hosts=frozenset(options.isolated_hosts),
            images=frozenset(options.isolated_images),
            hosts_take_no_others=options.restrict_isolated_hosts_to_isolated_images,
            property_prefix=namespace + separator if namespace else "",
        )


class Rules:
    def __init__(
        self, hosts: Mapping[str, HostRow], default_zone: str, isolation: Isolation
    ) -> None:
        self._default_zone, self._isolation = default_zone, isolation
        confining = hosts.values() if isolation.confine_named else ()
        self._confined = {project for host in confining for project in _projects_of(host)}

    def objections(self, host: HostRow, spec: Spec, project_id: str) -> Iterator[str]:
        """Each is a clause that begins with the host as "it"."""
        yield from self.other_zone(host, spec)
        yield from _lacks(host, spec)
        yield from unmet(host, host.zone or self._default_zone, spec)
        yield from self._kept_apart(host, spec, project_id)

    def other_zone(self, host: HostRow, spec: Spec) -> Iterator[str]:
        zone = host.zone or self._default_zone
        if spec.availability_zone not in (None, zone):
            yield f"it is in the zone {zone}, and not in {spec.availability_zone}"

    def _kept_apart(self, host: HostRow, spec: Spec, project_id: str) -> Iterator[str]:
        labels, isolation = host.labels, self._isolation
        if projects := _projects_of(host):
            if project_id not in projects:
                yield "it is kept for other projects"
        elif isolation.confine_all or project_id in self._confined:
            yield "it is not set aside for the project"
        if spec.flavor.name not in labels.get("instance_type", [spec.flavor.name]):
            yield "it is kept for other flavors"
        for key, values in labels.items():
            family, _, trait = key.partition(":")
            if family == "trait" and "required" in values and trait not in spec.needs.traits:
                yield f"it is kept for servers that require the trait {trait}"
            value = spec.image.properties.get(key)
            if key.startswith(isolation.property_prefix) and value not in (None, *values):
                yield f"it is kept for images with another {key}"
        isolated = host.name in isolation.hosts
        if spec.image.id in isolation.images:
            if not isolated:
                yield "it is not an isolated host, which the image needs"
        elif isolated and isolation.hosts_take_no_others:
            yield "it is kept for isolated images"


def check(rows: Rows, default_zone: str, isolation: Isolation) -> Iterator[Violation]:
    rules = Rules(rows.hosts, default_zone, isolation)
    for server, host in _promised(rows):
        if objections := list(rules.objections(host, server.spec, server.project_id)):
            message = (
                f"Server {server.id} is booked on {host.name}, where it may not start: "
                f"{'; '.join(objections)}."
            )
            yield _about("booking-forbidden", message, server, host)
    for server in rows.servers.values():
        if server.spec.availability_zone and (home := rows.hosts.get(server.host or "")):
            for objection in rules.other_zone(home, server.spec):
                message = f"Server {server.id} is on {home.name}, yet {objection}."
                yield _about("zone-broken", message, server, home)


def _promised(rows: Rows) -> Iterator[tuple[ServerRow, HostRow]]:
    """Not a suspended lease's, which wakes where its disks are, nor those that are at risk."""
    for booking in rows.bookings:
        lease, host = rows.leases.get(booking.lease_id), rows.hosts.get(booking.host)
        if lease is None or host is None or booking.server_id not in rows.servers:
            continue
        firm = lease.state is LeaseState.RESERVED and lease.fault is None
        if firm or lease.state is LeaseState.QUEUED:
            yield rows.servers[booking.server_id], host


def _lacks(host: HostRow, spec: Spec) -> Iterator[str]:
    needs, has = spec.needs, host.inventory
    if spec.hints.host not in (None, host.name):
        yield "it is not the host that was requested"
    yield from (f"it lacks the trait {t}" for t in needs.traits if t not in has.traits)
    yield from (
        f"it has the forbidden trait {t}" for t in needs.forbidden_traits if t in has.traits
    )
    if has.networks is not None:
        yield from (f"it lacks the network {n}" for n in spec.networks if n not in has.networks)


def _projects_of(host: HostRow) -> Sequence[str]:
    return [one for key in host.labels if key.startswith(PROJECTS_KEY) for one in host.labels[key]]


def _about(code: str, message: str, server: ServerRow, host: HostRow) -> Violation:
    return violation(
        code, message, [server.id], [host.name], project=server.project_id, lease=server.lease_id
    )
