"""Claims against their hosts' capacity, pins, pages and resources, and against shared storage."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from math import inf

from conductor.audit.sizes import spell_size
from conductor.audit.violations import Violation, violation
from hostler.ledger.audit import ClaimRow, HostRow, Rows, ServerRow
from hostler.model.hosts import Inventory
from hostler.model.needs import ThreadPolicy
from hostler.model.topology import Cell, Fit, Pool


def _check_pools(rows: Rows) -> Iterator[Violation]:
    for storage, (hosts, stays) in _pools(rows, ((c, -inf, inf) for c in rows.claims)).items():
        capacity = min(host.capacity_disk_mb for host in hosts)
        if (claimed := sum(claim.disk_mb for claim, _, _ in stays)) > capacity:
            yield _pool_violation("pool-overcommitted", "Claims", storage, hosts, stays, claimed)


def check_future_of_pools(
    rows: Rows, stays: Iterable[tuple[ClaimRow, float, float]], now: float
) -> Iterator[Violation]:
    """Takes every claim and booking, with its start and end. The earliest speaks for a pool."""
    for storage, (hosts, own) in _pools(rows, stays).items():
        capacity, claimed = min(host.capacity_disk_mb for host in hosts), 0
        steps = [(since, claim.disk_mb) for claim, since, _ in own]
        steps += [(until, -claim.disk_mb) for claim, _, until in own]
        booked = {since for claim, since, _ in own if since >= now and claim.disk_mb}
        for at, together in groupby(sorted(steps), lambda step: step[0]):
            claimed += sum(change for _, change in together)
            if claimed > capacity and at in booked:
                present = [stay for stay in own if stay[1] <= at < stay[2]]
                opening = f"In {at - now:.0f} s, with what is booked: Claims"
                yield _pool_violation(
                    "future-overcommitted", opening, storage, hosts, present, claimed
                )
                break


_Stays = list[tuple[ClaimRow, float, float]]


def _pools(
    rows: Rows, stays: Iterable[tuple[ClaimRow, float, float]]
) -> dict[str, tuple[list[HostRow], _Stays]]:
    members: defaultdict[str, list[HostRow]] = defaultdict(list)
    for host in rows.hosts.values():
        if host.inventory.storage is not None:
            members[host.inventory.storage].append(host)
    pool_of = {h.name: id_ for id_, hosts in members.items() if len(hosts) > 1 for h in hosts}
    pools: dict[str, tuple[list[HostRow], _Stays]] = {i: (members[i], []) for i in pool_of.values()}
    seen = set()
    for claim, since, until in stays if pools else ():
        storage = pool_of.get(claim.host)
        # The two claims of a server that moves in the pool are for the same disks.
        disks = (storage, claim.server_id, claim.disk_mb, since, until)
        if storage is not None and disks not in seen:
            seen.add(disks)
            pools[storage][1].append((claim, since, until))
    return pools


def _pool_violation(
    code: str, opening: str, storage: str, hosts: list[HostRow], stays: _Stays, claimed: int
) -> Violation:
    message = (
        f"{opening} on the storage {storage}, which {len(hosts)} hosts share, add up to {claimed} "
        f"MiB of disk, and its capacity is {min(host.capacity_disk_mb for host in hosts)}."
    )
    return violation(code, message, [c.server_id for c, _, _ in stays], [h.name for h in hosts])


class _Totals:
    def __init__(self, claims: Sequence[ClaimRow]) -> None:
        self.cpu_owners: defaultdict[int, list[str]] = defaultdict(list)
        self.shared_vcpus: Counter[int] = Counter()
        self.pages: Counter[tuple[int, int]] = Counter()  # by cell and size
        self.resources: Counter[str] = Counter()
        for claim in claims:
            for name, count in claim.resources or ():
                self.resources[name] += count
            if claim.fit:
                self._add(claim.server_id, claim.fit)

    def _add(self, owner: str, fit: Fit) -> None:
        cpus = [*fit.idle_cpus, *(fit.emulator_cpus if fit.emulator_isolated else ())]
        for cell in fit.cells:
            cpus += (cpu for _, cpu in cell.pins)
            self.shared_vcpus[cell.host_cell] += len(cell.vcpus) - len(cell.pins)
            self.pages[cell.host_cell, fit.page_kib] += cell.memory_mb * 1024 // fit.page_kib
        for cpu in cpus:
            self.cpu_owners[cpu].append(owner)


def _check_fits(
    host: HostRow, claims: Sequence[ClaimRow], servers: Mapping[str, ServerRow]
) -> Iterator[Violation]:
    claims = [claim for claim in claims if claim.fit or claim.resources]
    totals, owners = _Totals(claims), [claim.server_id for claim in claims]
    yield from _check_cpus(host, totals)
    for message in _excesses(host, totals):
        yield violation("host-overcommitted", message, owners, [host.name])
    for message in _miscounts(host, totals):
        yield violation("host-usage-wrong", message, owners, [host.name])
    for claim in claims:
        if claim.fit:
            server = servers.get(claim.server_id)
            numa = server.spec.needs.numa if server else None
            threads = numa.threads if numa else ThreadPolicy.PREFER
            for problem in misfits(host.inventory, claim.fit, threads):
                message = f"Server {claim.server_id} on {host.name} {problem}."
                yield violation("fit-not-on-host", message, [claim.server_id], [host.name])


def shortages(host: HostRow, claims: Sequence[ClaimRow]) -> Iterator[str]:
    """What these would lack of the host's pins, pages and custom resources, all at once."""
    totals = _Totals(claims)
    for cpu, owners in totals.cpu_owners.items():
        if len(owners) > 1:
            yield f"CPU {cpu} of {host.name} is held {len(owners)} times."
    yield from _excesses(host, totals)


def _check_cpus(host: HostRow, totals: _Totals) -> Iterator[Violation]:
    for cpu, owners in totals.cpu_owners.items():
        if len(owners) > 1:
            message = f"CPU {cpu} of {host.name} is held {len(owners)} times."
            yield violation("cpu-pinned-twice", message, owners, [host.name])
    if strays := sorted(totals.cpu_owners.keys() - host.inventory.cpu_dedicated_set):
        message = f"Claims on {host.name} hold CPUs {strays}, which are not in its dedicated set."
        owners = [owner for cpu in strays for owner in totals.cpu_owners[cpu]]
        yield violation("cpu-not-dedicated", message, owners, [host.name])


def _excesses(host: HostRow, totals: _Totals) -> Iterator[str]:
    for cell in host.inventory.cells:
        for pool in cell.pools[1:]:
            claimed, supply = totals.pages[cell.id, pool.size_kib], pool.pages - pool.reserved
            if claimed > supply:
                yield (
                    f"Claims on {host.name} add up to {claimed} pages of {pool.size_kib} KiB "
                    f"in cell {cell.id}, and its capacity is {supply}."
                )
    declared = dict(host.inventory.resources)
    for name, claimed in totals.resources.items():
        if claimed > (supply := declared.get(name, 0)):
            yield f"Claims on {host.name} add up to {claimed} {name}, and its capacity is {supply}."


def _miscounts(host: HostRow, totals: _Totals) -> Iterator[str]:
    held = host.held
    pages = {(cell, kib): n for cell, sizes in held.pages.items() for kib, n in sizes.items()}
    for what, recorded, summed in (
        ("dedicated CPUs", held.cpus, totals.cpu_owners.keys()),
        ("shared vCPUs by cell", held.shared_vcpus.items(), (+totals.shared_vcpus).items()),
        ("pages by cell and size", pages.items(), (+totals.pages).items()),
        ("custom resources", held.resources.items(), (+totals.resources).items()),
    ):
        if set(recorded) != set(summed):
            yield (
                f"{host.name} counts {sorted(recorded)} as its claims' {what}, "
                f"but they hold {sorted(summed)}."
            )


def misfits(inventory: Inventory, fit: Fit, threads: ThreadPolicy) -> Iterator[str]:
    cells = {cell.id: cell for cell in inventory.cells}
    shared = set(inventory.cpu_shared_set)
    if not cells:
        shared = set(range(inventory.vcpus))
        cells[0] = Cell(0, tuple((cpu,) for cpu in shared), (Pool(4, inventory.memory_mb * 256),))
    for placed in fit.cells:
        if (cell := cells.get(placed.host_cell)) is None:
            yield f"is in cell {placed.host_cell}, which the host does not have"
            continue
        pins = {cpu for _, cpu in placed.pins}
        cpus = {cpu for core in cell.cores for cpu in core}
        if outside := sorted(pins.union(placed.shared_cpus) - cpus):
            yield f"has CPUs {outside} outside its cell {cell.id}"
        if unshared := sorted(set(placed.shared_cpus) - shared):
            yield f"floats on CPUs {unshared}, which are not in the shared set"
        pools = cell.pools[1:] if fit.huge else cell.pools[:1]
        if all(pool.size_kib != fit.page_kib for pool in pools):
            kind = "huge" if fit.huge else "ordinary"
            yield f"has {kind} pages of {fit.page_kib} KiB, and cell {cell.id} has no such pool"
        for core in cell.cores:
            if pins.intersection(core) and not _core_suits(inventory, fit, threads, core, pins):
                yield f"is on the core of CPUs {list(core)}, against its thread policy {threads}"


def _core_suits(
    inventory: Inventory, fit: Fit, threads: ThreadPolicy, core: tuple[int, ...], pins: set[int]
) -> bool:
    if threads is ThreadPolicy.REQUIRE:
        return len(core) > 1
    if threads is ThreadPolicy.ISOLATE:
        own = {*pins, *fit.idle_cpus, *(fit.emulator_cpus if fit.emulator_isolated else ())}
        open_to_others = set(core).intersection(inventory.cpu_dedicated_set) - own
        return len(pins.intersection(core)) == 1 and not open_to_others
    return True


def check(rows: Rows) -> Iterator[Violation]:
    by_host: defaultdict[str, list[ClaimRow]] = defaultdict(list)
    for claim in rows.claims:
        by_host[claim.host].append(claim)
    for name, host in rows.hosts.items():
        claims = by_host.pop(name, [])
        yield from _check_host(host, claims)
        yield from _check_fits(host, claims, rows.servers)
    yield from _check_pools(rows)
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
