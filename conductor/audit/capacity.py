"""Claims against hosts and flavors."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from conductor.audit.violations import Violation, violation
from hostler.ledger.audit import ClaimRow, HostRow, Rows


def check(rows: Rows) -> Iterator[Violation]:
    by_host: defaultdict[str, list[ClaimRow]] = defaultdict(list)
    for claim in rows.claims:
        by_host[claim.host].append(claim)
    for name, host in rows.hosts.items():
        yield from _check_host(host, by_host.pop(name, []))
    for name, claims in by_host.items():
        yield violation(
            "claim-on-unknown-host",
            f"The ledger has no host {name}, yet claims on it number {len(claims)}.",
            [claim.server_id for claim in claims],
            [name],
        )
    yield from _check_sizes(rows)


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
            f"{host.name} counts {host.claims} claims of {_size(*recorded)} in all, "
            f"but has {len(claims)} of {_size(cpu, memory, disk)}.",
            owners,
            [host.name],
        )


def _check_sizes(rows: Rows) -> Iterator[Violation]:
    for claim in rows.claims:
        if server := rows.servers.get(claim.server_id):
            flavor = server.spec.flavor
            disk_mb = 1024 * (flavor.root_gb + flavor.ephemeral_gb) + flavor.swap_mb
            needed = (1000 * flavor.vcpus, flavor.memory_mb, disk_mb)
            held = (claim.cpu_milli, claim.memory_mb, claim.disk_mb)
            if held != needed:
                yield violation(
                    "claim-differs-from-flavor",
                    f"Server {server.id} claims {_size(*held)} on {claim.host}, "
                    f"but its flavor has {_size(*needed)}.",
                    [server.id],
                    [claim.host],
                )


def _size(cpu_milli: int, memory_mb: int, disk_mb: int) -> str:
    return f"{cpu_milli / 1000:.15g} vCPUs, {memory_mb} MiB of memory and {disk_mb} MiB of disk"
