"""Hard group policies, over claims, bookings and the guests that hosts report."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

from conductor.audit import leases
from conductor.audit.violations import Violation, violation
from hostler.ledger.audit import ClaimRow, GroupRow, GuestRow, Rows

Layout = dict[str, set[str]]  # a group's members, by host
Domains = dict[str, Layout]  # by the name of a host, or by `rack NAME` or `zone NAME`


def check(rows: Rows, default_zone: str) -> Iterator[Violation]:
    claimed = _layouts(rows, rows.claims)
    guests = set(rows.guests) - set(rows.leftovers)
    running = _layouts(
        rows, [guest for guest in guests if not _moves_with_its_group(rows, guest.server_id)]
    )
    booked = _layouts(rows, leases.with_lasting_claims(rows))
    for group_id in claimed.keys() | running.keys() | booked.keys():
        group = rows.groups[group_id]
        breaches = partial(_split, rows) if group.policy == "affinity" else _crowded
        of_claims = breaches(group, _domains(rows, group, claimed.get(group_id, {}), default_zone))
        of_guests = breaches(group, _domains(rows, group, running.get(group_id, {}), default_zone))
        for breach in of_claims:
            evidence = "claims and guests" if breach in of_guests else "claims"
            yield _described(group, breach, evidence)
        for breach in of_guests:
            if breach not in of_claims:
                yield _described(group, breach, "guests")
        if group_id in booked and not of_claims:
            for breach in breaches(group, _domains(rows, group, booked[group_id], default_zone)):
                yield _described(group, breach, "claims and bookings")


def _moves_with_its_group(rows: Rows, server_id: str) -> bool:
    """The guests of an affinity group cannot all move in one instant. Their claims are checked."""
    server = rows.servers.get(server_id)
    group = rows.groups.get(server.group_id or "") if server and server.move else None
    return group is not None and group.policy == "affinity"


def _layouts(rows: Rows, places: Iterable[ClaimRow | GuestRow]) -> dict[str, Layout]:
    layouts: defaultdict[str, Layout] = defaultdict(dict)
    for place in places:
        server = rows.servers.get(place.server_id)
        group = rows.groups.get(server.group_id) if server and server.group_id else None
        if group and group.policy in ("affinity", "anti-affinity"):
            layouts[group.id].setdefault(place.host, set()).add(place.server_id)
    return layouts


def _domains(rows: Rows, group: GroupRow, layout: Layout, default_zone: str) -> Domains:
    """A host that is in no rack is a domain of its own."""
    domains: defaultdict[str, Layout] = defaultdict(dict)
    for name, members in layout.items():
        host, domain = rows.hosts.get(name), name
        if host and group.scope == "zone":
            domain = f"zone {host.zone or default_zone}"
        elif host and group.scope == "rack" and host.inventory.rack:
            domain = f"rack {host.inventory.rack}"
        domains[domain][name] = members
    return domains


def _split(rows: Rows, group: GroupRow, domains: Domains) -> list[Domains]:
    """Some domain must have every member, and all of those that do not move."""
    if len(domains) < 2:
        return []
    lost = {name for layout in domains.values() for name in layout if _is_lost(rows, name)}
    members = [
        _members({name: ids for name, ids in layout.items() if name not in lost})
        for layout in domains.values()
    ]
    everyone: set[str] = set().union(*members)
    still = {id_ for id_ in everyone if rows.servers[id_].move is None}
    homes = [ids for ids in members if ids & still] or members
    whole = any(ids == everyone for ids in homes) and (len(homes) == 1 or not still)
    return [] if whole else [domains]


def _is_lost(rows: Rows, name: str) -> bool:
    """Members there run nothing, and are evacuated one after another."""
    return name in rows.hosts and rows.hosts[name].forced_down


def _crowded(group: GroupRow, domains: Domains) -> list[Domains]:
    most = group.max_server_per_host or 1
    return [{name: layout} for name, layout in domains.items() if len(_members(layout)) > most]


def _members(layout: Layout) -> set[str]:
    return set().union(*layout.values())


def _described(group: GroupRow, domains: Domains, evidence: str) -> Violation:
    layout = {host: members for each in domains.values() for host, members in each.items()}
    on = "on" if group.scope == "host" else "in"
    where = ", ".join(f"{len(_members(domains[name]))} {on} {name}" for name in sorted(domains))
    if group.policy == "affinity":
        code = "affinity-broken"
        message = (
            f"Affinity group {group.id} has {evidence} {on} {len(domains)} {group.scope}s: {where}."
        )
    else:
        code = "anti-affinity-broken"
        message = (
            f"Anti-affinity group {group.id} allows {group.max_server_per_host or 1} "
            f"to a {group.scope}, but its {evidence} number {where}."
        )
    return violation(code, message, _members(layout), layout, group=group.id)
