"""Servers on hosts that are down."""

from collections import defaultdict
from collections.abc import Iterator

from conductor.audit.violations import Violation, violation
from hostler.ledger.audit import Rows
from hostler.model.servers import STRANDED_TASKS


def check(rows: Rows) -> Iterator[Violation]:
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


def _servers_by_host(rows: Rows, forced_down: bool) -> dict[str, list[str]]:
    down = {
        name
        for name, host in rows.hosts.items()
        if (host.forced_down or host.cut_off or not host.heard) and host.forced_down == forced_down
    }
    found = defaultdict(list)
    for server in rows.servers.values() if down else ():
        if server.host in down:
            found[server.host].append(server.id)
    return found


def _servers_are(count: int) -> str:
    return "1 server is" if count == 1 else f"{count} servers are"
