"""A cloud whose clock may jump by weeks, and its reports of usage."""

from datetime import UTC, datetime

from conductor.purge import Purger

HOUR, DAY = 3600, 86_400
JANUARY, FEBRUARY, MARCH = (datetime(2030, n, 1, tzinfo=UTC).timestamp() for n in (1, 2, 3))
PATIENT = {"DEFAULT": {"service_down_time": 365 * DAY}}


def jump(cloud, moment):
    cloud.now = moment
    cloud.settle()


def purge(cloud):
    return cloud.call(Purger(cloud.conf, cloud.ledger).purge)


def hours(user, month="2030-01"):
    """By project, the hours of each resource that it held."""
    projects = user.compute("GET", "/hostler/usage", month=month)["projects"]
    return {each["id"]: {k: v for k, v in each["hours"].items() if v} for each in projects}


def between(start, end):
    return {
        name: datetime.fromtimestamp(moment, UTC).replace(tzinfo=None).isoformat()
        for name, moment in (("start", start), ("end", end))
    }


def pages(admin, start, end, **query):
    """Each page's projects. It goes on from the last server, as novaclient and Horizon do."""
    query |= between(start, end) | {"detailed": 1}
    while True:
        body = admin.compute("GET", "/os-simple-tenant-usage", **query)
        yield body["tenant_usages"]
        if "tenant_usages_links" not in body:
            return
        query["marker"] = body["tenant_usages"][-1]["server_usages"][-1]["instance_id"]
        assert body["tenant_usages_links"][0]["href"].endswith(f"marker={query['marker']}")
