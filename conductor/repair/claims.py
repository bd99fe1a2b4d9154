"""Claiming what a guest already uses."""

from conductor.audit.capacity import misfits
from conductor.repair.steps import Unsafe
from hostler.ledger import claims, hosts
from hostler.ledger.backup import holds
from hostler.ledger.servers import addresses
from hostler.ledger.session import Transaction
from hostler.model.allocations import MILLI, Amounts, Claim
from hostler.model.hosts import Host
from hostler.model.networks import bare
from hostler.model.servers import Server
from hostler.model.topology import Fit

_REMEDY = "Make room there or move the guest away, and run the repair again."


def claim_host(tx: Transaction, server: Server, name: str, fit: Fit | None) -> None:
    """The pins and pages are those that the guest was given, since nothing here repins it."""
    host, numa = _host(tx, name), server.spec.needs.numa
    if numa is None:
        fit = None
    elif fit is None:
        raise Unsafe(
            f"{name} cannot tell the guest's cells and pins. Move it back, or delete the server."
        )
    elif problem := next(misfits(host.inventory, fit, numa.threads), None):
        raise Unsafe(f"On {name} the guest {problem}. Move it to a host that it suits.")
    allocation = server.spec.allocation(fit)
    _check_free(host, allocation.amounts)
    if fit and (taken := sorted(host.held.cpus.intersection(fit.held_cpus))):
        raise Unsafe(f"The guest is pinned to CPUs {taken}, which others hold on {name}. {_REMEDY}")
    try:
        _add(tx, [Claim.of(server.id, name, allocation)])
    except claims.Overcommit:
        raise Unsafe(
            f"{name} lacks the guest's dedicated CPUs, huge pages or custom resources. {_REMEDY}"
        ) from None


def claim_disk(tx: Transaction, server: Server, name: str, fit: Fit | None) -> None:
    """For a guest that is suspended. It will wake on the pins and pages that it was given."""
    if server.spec.needs.numa and fit is None:
        raise Unsafe(f"{name} cannot tell the guest's cells and pins. Delete the server.")
    disk = server.spec.allocation().only_disk()
    _check_free(_host(tx, name), disk.amounts)
    _add(tx, [Claim.of(server.id, name, disk)])
    if server.spec.needs.numa and fit:
        claims.set_former_fit(tx, server.id, fit)


def is_disk_alone(claim: Claim) -> bool:
    return not (claim.amounts.cpu_milli or claim.amounts.memory_mb or claim.fit)


def claim_addresses(tx: Transaction, server: Server) -> bool:
    """Have it hold exactly those of its NICs. Returns whether that changed anything."""
    wanted = {bare(address) for nic in server.nics for address in nic.addresses}
    if wanted == holds.addresses_of(tx, server.id):
        return False
    holds.free_addresses(tx, server.id)
    for address, holder in sorted(holds.holders_of(tx, wanted).items()):
        raise Unsafe(
            f"Its address {address} is held by server {holder}. "
            "Remove one of the two, and run the repair again."
        )
    addresses.claim(tx, [server])
    return True


def _add(tx: Transaction, new: list[Claim]) -> None:
    try:
        claims.add(tx, new)
    except claims.PoolOvercommit as shortage:
        raise Unsafe(f"The guest's disks are on {shortage}. {_REMEDY}") from None


def _host(tx: Transaction, name: str) -> Host:
    if (host := hosts.get_many(tx, [name]).get(name)) is None:
        raise Unsafe(f"{name} has left the cloud. Start its agent, and run the repair again.")
    return host


def _check_free(host: Host, amounts: Amounts) -> None:
    left = (host.capacity - host.used).at_least(Amounts())
    for unit, scale, needed, free in (
        ("vCPUs", MILLI, amounts.cpu_milli, left.cpu_milli),
        ("MiB of memory", 1, amounts.memory_mb, left.memory_mb),
        ("MiB of disk", 1, amounts.disk_mb, left.disk_mb),
    ):
        if needed > free:
            raise Unsafe(
                f"The guest needs {needed / scale:.15g} {unit}, and {host.name} has "
                f"{free / scale:.15g} free. {_REMEDY}"
            )
