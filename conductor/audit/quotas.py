"""The running totals of each project's users against their servers."""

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
