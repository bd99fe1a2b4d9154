"""Hard group policies, over claims and over the guests that hosts report."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from conductor.audit.violations import Violation, violation
from hostler.ledger.audit import ClaimRow, GroupRow, GuestRow, Rows

Layout = dict[str, set[str]]  # a group's members, by host


def check(rows: Rows) -> Iterator[Violation]:
    claimed = _layouts(rows, rows.claims)
    running = _layouts(rows, set(rows.guests) - set(rows.leftovers))
    for group_id in claimed.keys() | running.keys():
        group = rows.groups[group_id]
        breaches = _split if group.policy == "affinity" else _crowded
        of_claims = breaches(group, claimed.get(group_id, {}))
        of_guests = breaches(group, running.get(group_id, {}))
        for layout in of_claims:
            yield _described(
                group, layout, "claims and guests" if layout in of_guests else "claims"
            )
        for layout in of_guests:
            if layout not in of_claims:
                yield _described(group, layout, "guests")


def _layouts(rows: Rows, places: Iterable[ClaimRow | GuestRow]) -> dict[str, Layout]:
    layouts: defaultdict[str, Layout] = defaultdict(dict)
    for place in places:
        server = rows.servers.get(place.server_id)
        group = rows.groups.get(server.group_id) if server and server.group_id else None
        if group and group.policy in ("affinity", "anti-affinity"):
            layouts[group.id].setdefault(place.host, set()).add(place.server_id)
    return layouts


def _split(group: GroupRow, layout: Layout) -> list[Layout]:
    return [layout] if len(layout) > 1 else []


def _crowded(group: GroupRow, layout: Layout) -> list[Layout]:
    most = group.max_server_per_host or 1
    return [{host: members} for host, members in layout.items() if len(members) > most]


def _described(group: GroupRow, layout: Layout, evidence: str) -> Violation:
    members = set().union(*layout.values())
    where = ", ".join(f"{len(layout[host])} on {host}" for host in sorted(layout))
    if group.policy == "affinity":
        code = "affinity-broken"
        message = f"Affinity group {group.id} has {evidence} on {len(layout)} hosts: {where}."
    else:
        code = "anti-affinity-broken"
        message = (
            f"Anti-affinity group {group.id} allows {group.max_server_per_host or 1} to a host, "
            f"but its {evidence} number {where}."
        )
    return violation(code, message, members, layout, group=group.id)
