"""Claims against their hosts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from conductor.audit import holdings, storage_pools
from conductor.audit.sizes import spell_size
from conductor.audit.violations import Violation, violation
from hostler.ledger.audit import ClaimRow, HostRow, Rows


def check(rows: Rows) -> Iterator[Violation]:
    by_host: defaultdict[str, list[ClaimRow]] = defaultdict(list)
    for claim in rows.claims:
        by_host[claim.host].append(claim)
    for name, host in rows.hosts.items():
        claims = by_host.pop(name, [])
        yield from _check_host(host, claims)
        yield from holdings.check_host(host, claims, rows.servers)
    yield from storage_pools.check(rows)
    for name, claims in by_host.items():
        yield violation(
            "claim-on-unknown-host",
            f"The ledger has no host {name}, yet claims on it number {len(claims)}.",
            [claim.server_id for claim in claims],
            [name],
        )


def _check_host(host: HostRow, claims: Sequence[ClaimRow]) -> Iterator[Violation]:
    owners = [claim.server_id for claim in claims]
    cpu = sum(claim.cpu_milli for claim in claims)
    memory = sum(claim.memory_mb for claim in claims)
    disk = sum(claim.disk_mb for claim in claims)
    for claimed, capacity, unit in (
        (cpu / 1000, host.capacity_cpu_milli / 1000, "vCPUs"),
        (memory, host.capacity_memory_mb, "MiB of memory"),
        (disk, host.capacity_disk_mb, "MiB of disk"),
    ):
        if claimed > capacity:
            yield violation(
                "host-overcommitted",
                f"Claims on {host.name} add up to {claimed:.15g} {unit}, "
                f"and its capacity is {capacity:.15g}.",
                owners,
                [host.name],
            )
    recorded = (host.used_cpu_milli, host.used_memory_mb, host.used_disk_mb)
    if (host.claims, *recorded) != (len(claims), cpu, memory, disk):
        yield violation(
            "host-usage-wrong",
            f"{host.name} counts {host.claims} claims of {spell_size(*recorded)} in all, "
            f"but has {len(claims)} of {spell_size(cpu, memory, disk)}.",
            owners,
            [host.name],
        )
