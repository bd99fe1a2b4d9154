"""The running totals of each project's users against their servers."""

from collections import defaultdict
from collections.abc import Iterator

from conductor.audit.violations import Violation, violation
from hostler.ledger.audit import Rows
from hostler.model.servers import State


def check(rows: Rows) -> Iterator[Violation]:
    charged: defaultdict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
    for server in rows.servers.values():
        if not server.holds_quota:
            continue
        specs = (server.move.former, server.move.wanted) if server.move else (server.spec,)
        size = max(s.flavor.vcpus for s in specs), max(s.flavor.memory_mb for s in specs)
        charged[server.project_id, server.user_id].append(size)
        if server.state is State.DELETED or (server.state is State.ERROR and not server.host):
            yield violation(
                "quota-leaked",
                f"Server {server.id} has failed or is deleted, and is on no host, "
                f"yet counts against the quota of project {server.project_id}.",
                [server.id],
                project=server.project_id,
            )
    for project_id, user_id in charged.keys() | rows.quota_usage.keys():
        sizes, row = charged[project_id, user_id], rows.quota_usage.get((project_id, user_id))
        held = (len(sizes), sum(cores for cores, _ in sizes), sum(ram for _, ram in sizes))
        recorded = (row.instances, row.cores, row.ram) if row else (0, 0, 0)
        if held != recorded:
            yield violation(
                "quota-usage-wrong",
                f"User {user_id} of project {project_id} is charged {_usage(*recorded)}, "
                f"but their servers hold {_usage(*held)}.",
                project=project_id,
            )


def _usage(instances: int, cores: int, ram: int) -> str:
    return f"{instances} instances, {cores} cores and {ram} MiB of memory"
