"""What a host copies from its inventory and aggregates, and the servers on hosts that are down."""

from collections import defaultdict
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache

from conductor.audit.sizes import spell_size
from conductor.audit.violations import Violation, grouped, is_away, violation
from hostler.ledger.audit import HostRow, Rows
from hostler.model.servers import STRANDED_TASKS

Labels = dict[str, set[str]]

_ZONE = "availability_zone"


def check(rows: Rows) -> Iterator[Violation]:
    labels: defaultdict[str, Labels] = defaultdict(dict)
    for name, metadata in rows.memberships:
        for key, text in metadata.items():
            values = [text] if key == _ZONE else map(str.strip, text.split(","))
            labels[name].setdefault(key, set()).update(values)
    for name, host in rows.hosts.items():
        yield from _check_labels(host, labels[name])
        yield from _check_capacity(host, labels[name])
        if host.on_hold and not host.forced_down:
            message = f"{name} is on hold until a repair has accounted for its guests."
            yield violation("host-on-hold", message, hosts=[name])


def check_stranded(rows: Rows) -> Iterator[Violation]:
    """One that is being evacuated is not counted."""
    for name, ids in _servers_by_host(rows, forced_down=True).items():
        if idle := [id_ for id_ in ids if rows.servers[id_].task in STRANDED_TASKS]:
            message = f"{_servers_are(len(idle))} stranded on {name}, which is forced down."
            yield violation("server-stranded", message, idle, [name])


def warnings(rows: Rows) -> list[str]:
    """A silent host may well run its guests, so nothing is known to be wrong."""
    return [
        f"{_servers_are(len(ids))} on {name}, which does not answer. The audit has only its last "
        "report."
        for name, ids in sorted(_servers_by_host(rows, forced_down=False).items())
    ]


def _check_labels(host: HostRow, labels: Labels) -> Iterator[Violation]:
    copied = {key: set(values) for key, values in host.labels.items()}
    wrong = {key for key in (*labels, *copied) if labels.get(key) != copied.get(key)}
    if host.zone != min(labels.get(_ZONE, ()), default=host.inventory.availability_zone):
        wrong.add(_ZONE)
    if wrong:
        message = f"{host.name} and its aggregates disagree about {', '.join(sorted(wrong))}."
        yield violation("host-labels-wrong", message, hosts=[host.name])


def _check_capacity(host: HostRow, labels: Labels) -> Iterator[Violation]:
    has = host.inventory
    huge_kib = sum(pool.size_kib * pool.pages for cell in has.cells for pool in cell.pools[1:])
    sizes = {
        "cpu": 1000 * (has.vcpus - len(has.cpu_dedicated_set) - has.reserved_host_cpus),
        "ram": has.memory_mb - huge_kib // 1024 - has.reserved_host_memory_mb,
        "disk": 1024 * has.disk_gb - has.reserved_host_disk_mb,
    }
    due = []
    for kind, size in sizes.items():
        key = f"{kind}_allocation_ratio"
        due.append(_times(size, min(map(float, labels.get(key, ())), default=getattr(has, key))))
    stored = [host.capacity_cpu_milli, host.capacity_memory_mb, host.capacity_disk_mb]
    if stored != due:
        message = (
            f"{host.name} records a capacity of {spell_size(*stored)}, "
            f"but its inventory and ratios give {spell_size(*due)}."
        )
        yield violation("host-capacity-wrong", message, hosts=[host.name])


@lru_cache(maxsize=1024)
def _times(size: int, ratio: float) -> int:
    return max(0, size * Fraction(repr(ratio)) // 1)


def _servers_by_host(rows: Rows, forced_down: bool) -> dict[str, list[str]]:
    down = {n for n, h in rows.hosts.items() if is_away(h) and h.forced_down == forced_down}
    servers = rows.servers.values() if down else ()
    return grouped((server.host, server.id) for server in servers if server.host in down)


def _servers_are(count: int) -> str:
    return "1 server is" if count == 1 else f"{count} servers are"
