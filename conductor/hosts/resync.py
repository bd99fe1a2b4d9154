"""Finding where the ledger has fallen behind what hosts have told it.

A report may be lost after its task has timed out, or be overwritten by a late copy of an older
one. The agent cannot know, and would never speak of that guest again.
"""

from collections import defaultdict
from collections.abc import Iterator

from hostler.ledger import servers
from hostler.ledger.servers import addresses, guests
from hostler.ledger.session import Reader
from hostler.model.guests import ResyncReport
from hostler.model.networking.addresses import believable


def differences(db: Reader, reports: list[ResyncReport]) -> dict[str, list[str]]:
    """Naming a guest that is only changing does no harm: its host just reports it once more."""
    told = {(id_, report.host): power for report in reports for id_, power in report.powers.items()}
    hosts = {report.host for report in reports}
    recorded, shown = guests.on_hosts(db, hosts), servers.powers_on_hosts(db, hosts)
    wrong = {key for key in told.keys() | recorded.keys() if told.get(key) != recorded.get(key)}
    wrong.update(key for key, power in shown.items() if told.get(key) != power)
    wrong.update(_with_other_addresses(db, reports, dict(shown.keys())))
    by_host = defaultdict(list)
    for server_id, host in sorted(wrong):
        by_host[host].append(server_id)
    return dict(by_host)


def _with_other_addresses(
    db: Reader, reports: list[ResyncReport], homes: dict[str, str]
) -> Iterator[tuple[str, str]]:
    told = {
        server_id: pairs
        for report in reports
        for server_id, pairs in report.addresses.items()
        if homes.get(server_id) == report.host
    }
    recorded = addresses.seen_by_id(db, homes)
    for server in servers.get_many(db, told.keys() | recorded.keys()).values():
        if believable(server.nics, told.get(server.id, ())) != recorded[server.id]:
            yield server.id, homes[server.id]
