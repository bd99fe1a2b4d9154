"""A ledger, written to as agents and conductors would."""

from hostler.ledger import claims, hosts, quotas, servers
from hostler.model.quotas import Usage
from tests.support import values
from tests.unit.scheduler import build


def cloud_for_scheduling(make_cloud, ledger=None):
    """It has no host and no conductor, and a test calls its scheduler."""
    cloud = make_cloud(ledger, now=0.0, conductors=0)
    cloud.placer = build.placer(cloud.ledger)
    return cloud


def add_hosts(cloud, *names, **inventory):
    reports = dict.fromkeys(names, ("agent", values.inventory(**inventory)))
    cloud.ledger.write(lambda tx: hosts.report(tx, reports))


def accept_servers(cloud, count=1, size=None, **fields):
    """The ids of one create's servers, charged to the project's quota."""
    size = size or values.flavor()
    fields = {"reservation_id": values.new_id(), "min_count": count} | fields
    new = [values.server(size, launch_index=index, **fields) for index in range(count)]
    with cloud.ledger.transaction() as tx:
        servers.add(tx, new)
        quotas.add_usage(tx, {("project", "user"): Usage().plus(size, count)})
    return [server.id for server in new]


def boot_servers(cloud, placer, count=1, size=None, **fields):
    ids = accept_servers(cloud, count, size, **fields)
    assert placer.place([ids]) == [ids]
    return get_servers(cloud, ids)


def get_servers(cloud, ids):
    with cloud.ledger.read() as db:
        found = servers.get_many(db, ids)
    return [found[server_id] for server_id in ids]


def hosts_of(cloud, ids):
    """By their claims, which must agree with their rows."""
    with cloud.ledger.read() as db:
        claimed = {claim.server_id: claim.host for claim in claims.of_servers(db, ids)}
    found = [claimed.get(server_id) for server_id in ids]
    assert found == [server.host for server in get_servers(cloud, ids)]
    return found


def claims_by_host(cloud):
    with cloud.ledger.read() as db:
        return {host.name: host.claims for host in hosts.get_all(db)}


def quota_used(cloud):
    with cloud.ledger.read() as db:
        return quotas.usage(db, ["project"])["project"]
