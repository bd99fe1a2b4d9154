"""What servers hold beside their claims: their owners' quota, and their addresses."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from conductor.audit.violations import Violation, violation
from hostler.ledger.audit import Rows
from hostler.model.servers import State


def check(rows: Rows) -> Iterator[Violation]:
    held: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    recorded: defaultdict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for row in rows.quota_usage:
        recorded[row.project_id, row.user_id][row.resource] = row.amount
    for server in rows.servers.values():
        if not server.holds_quota:
            continue
        specs = (server.move.former, server.move.wanted) if server.move else (server.spec,)
        held[server.project_id, server.user_id].update(
            instances=1,
            cores=max(spec.flavor.vcpus for spec in specs),
            ram=max(spec.flavor.memory_mb for spec in specs),
        )
        if server.state is State.DELETED or (server.state is State.ERROR and not server.host):
            yield violation(
                "quota-leaked",
                f"Server {server.id} has failed or is deleted, and is on no host, "
                f"yet counts against the quota of project {server.project_id}.",
                [server.id],
                project=server.project_id,
            )
    for owner in held.keys() | recorded.keys():
        project_id, user_id = owner
        if held[owner] != recorded[owner]:
            yield violation(
                "quota-usage-wrong",
                f"User {user_id} of project {project_id} is charged {_usage(recorded[owner])}, "
                f"but their servers hold {_usage(held[owner])}.",
                project=project_id,
            )


def _usage(used: Counter[str]) -> str:
    return f"{used['instances']} instances, {used['cores']} cores and {used['ram']} MiB of memory"


def check_addresses(rows: Rows) -> Iterator[Violation]:
    left_behind = {leftover.server_id for leftover in rows.leftovers}
    users: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for server in rows.servers.values():
        for nic in server.nics if server.holds_quota or server.id in left_behind else ():
            users["MAC", nic.mac].append(server.id)
            for address in nic.addresses:
                users["address", address.split("/")[0]].append(server.id)

    for (kind, value), ids in users.items():
        if len(ids) > 1:
            message = f"The {kind} {value} is on {len(ids)} NICs, of {', '.join(sorted(set(ids)))}."
            yield violation("address-given-twice", message, ids)
    owed = {(value, id_) for (kind, value), ids in users.items() if kind != "MAC" for id_ in ids}
    claimed = {(row.address, row.server_id) for row in rows.addresses}
    for address, server_id in owed - claimed:
        message = f"Server {server_id} has the address {address}, yet holds no claim on it."
        yield violation("address-unclaimed", message, [server_id])
    for address, server_id in claimed - owed:
        message = f"The address {address} is held for server {server_id}, which cannot be using it."
        yield violation("address-leaked", message, [server_id])
