"""Usage over time: Nova's simple tenant usage and its audit log, and a month's totals."""

import re
from itertools import groupby

from conductor import usage
from conductor.api.framework import paging, wire
from conductor.api.framework.limiter import Load
from conductor.api.framework.query import parse_time
from conductor.api.framework.routes import Json, Request, Route
from conductor.hosts import operations as hosts
from conductor.policy import ADMIN, READER, bound_by, define, family
from conductor.usage import ServerUsage
from hostler.model.errors import bad_parameter
from hostler.model.servers import State
from hostler.model.text.times import iso_time
from hostler.model.usage import (
    SECONDS_PER_HOUR,
    USUAL_RESOURCES,
    Holding,
    Totals,
    bounds_of,
    month_of,
)

_PAGED_SINCE = 40
_MONTH = re.compile(r"(19[7-9][0-9]|[2-8][0-9]{3})-(0[1-9]|1[0-2])")
_FIRST_TIME, _LAST_TIME = bounds_of("0001-01")[0], bounds_of("9999-12")[1]
_TOTALS = {
    "total_hours": "instances",
    "total_vcpus_usage": "vcpus",
    "total_memory_mb_usage": "memory_mb",
    "total_local_gb_usage": "disk_gb",
}


def index(request: Request) -> Json:
    projects, marker = _page(request, None, bool(request.query.flag("detailed")))
    return {"tenant_usages": projects} | _links(request, "tenant_usages", marker)


def show(request: Request, project_id: str) -> Json:
    projects, marker = _page(request, project_id, detailed=True)
    body = {"tenant_usage": projects[0] if projects else {}}
    return body | _links(request, "tenant_usage", marker)


def show_month(request: Request) -> Json:
    month = request.query.text("month")
    if month is None:
        month = month_of(request.now)
    elif not _MONTH.fullmatch(month):
        raise bad_parameter("month", "a month from 1970 on, such as 2030-01")
    only = None if request.may(_LIST_RULE) else request.caller.project_id
    found = usage.of_month(request, month, only)
    others = {name for project in found for name in project.totals}.difference(USUAL_RESOURCES)
    resources, (start, end) = [*USUAL_RESOURCES, *sorted(others)], bounds_of(month)
    return {
        "month": month,
        "start": iso_time(start),
        "end": iso_time(max(start, min(end, request.now))),
        "resources": resources,
        "projects": [
            {"id": id_, "name": name, "hours": {each: totals.hours(each) for each in resources}}
            for id_, name, totals in found
        ],
    }


def _page(
    request: Request, project_id: str | None, detailed: bool
) -> tuple[list[Json], str | None]:
    """And the marker of the next page. Totals are of this page's servers, and clients add them."""
    now, query = request.now, request.query
    start, end = (_time(request, name, now) for name in ("start", "end"))
    if start >= end:
        raise bad_parameter("start", "earlier than end; each is the present if it is left out")
    end = max(start, min(end, now))
    limited = request.version >= _PAGED_SINCE and "limit" in query
    most = paging.page_size(request) if limited else request.conf.api.max_limit
    servers, more = usage.of_servers(request, project_id, start, end, query.text("marker"), most)
    projects = [list(own) for _, own in groupby(servers, key=lambda each: each.last.project_id)]
    if more and not limited and len(projects) > 1:
        projects.pop()  # `openstack usage list` would show its two parts as two projects
    views = [_project(own, start, end, now, detailed) for own in projects]
    return views, projects[-1][-1].last.server_id if more else None


def _time(request: Request, name: str, default: float) -> float:
    moment = request.query.time(name)
    if moment is not None and not _FIRST_TIME <= moment < _LAST_TIME:  # by its zone's offset
        raise bad_parameter(name, "a time in the years 1 to 9999 of UTC")
    return default if moment is None else moment


def _links(request: Request, key: str, marker: str | None) -> Json:
    """Before 2.40 too, where Nova cuts a report short and does not say so."""
    if marker is None:
        return {}
    return {f"{key}_links": [{"rel": "next", "href": paging.next_url(request, marker)}]}


def _project(
    servers: list[ServerUsage], start: float, end: float, now: float, detailed: bool
) -> Json:
    totals = Totals()
    for server in servers:
        for holding, seconds in server.holdings:
            totals.add(holding, seconds)
    view: Json = {
        "tenant_id": servers[0].last.project_id,
        "start": wire.precise_time(start),
        "stop": wire.precise_time(end),
        **{key: totals.hours(resource) for key, resource in _TOTALS.items()},
    }
    if detailed:
        view["server_usages"] = [_server(server, now) for server in servers]
    return view


def _server(server: ServerUsage, now: float) -> Json:
    running = [part for part in server.holdings if "instances" in part[0].resources]
    ended_at = server.ended_at
    view = {
        "instance_id": server.last.server_id,
        "tenant_id": server.last.project_id,
        "name": server.last.name,
        **_size((running or server.holdings)[-1][0], sum(seconds for _, seconds in running)),
        "state": "terminated" if server.state is State.DELETED else server.state.vm_state,
        "started_at": wire.precise_time(server.started_at),
        "ended_at": wire.precise_time(ended_at),
        "uptime": int((now if ended_at is None else ended_at) - server.started_at),
    }
    if len(server.holdings) > 1 or not running:
        view["hostler:sizes"] = [_size(*part) for part in server.holdings]
    return view


def _size(holding: Holding, seconds: float) -> Json:
    held = holding.resources
    return {
        "flavor": holding.flavor,
        "vcpus": held.get("vcpus", 0),
        "memory_mb": held.get("memory_mb", 0),
        "local_gb": held.get("disk_gb", 0),
        "hours": seconds / SECONDS_PER_HOUR,
    }


def list_audit_log(request: Request) -> Json:
    return {"instance_usage_audit_logs": _audit_log(request, request.now)}


def show_audit_log(request: Request, before: str) -> Json:
    moment = parse_time("before", before, "a time")
    if not _MONTH.fullmatch(month_of(moment)):
        raise bad_parameter("before", "a time from 1970 on")
    return {"instance_usage_audit_log": _audit_log(request, moment)}


def _audit_log(request: Request, before: float) -> Json:
    """Hosts run no audit of usage here, so it is what Nova gives while that task is turned off."""
    start, end = bounds_of(month_of(bounds_of(month_of(before))[0] - 1))
    names = [host.name for host in hosts.search(request)]
    return {
        "period_beginning": iso_time(start)[:-1].replace("T", " "),
        "period_ending": iso_time(end)[:-1].replace("T", " "),
        "overall_status": f"0 of {len(names)} hosts done. 0 errors.",
        "hosts_not_run": names,
        "log": {},
        **dict.fromkeys(("num_hosts", "num_hosts_not_run"), len(names)),
        **dict.fromkeys(("num_hosts_done", "num_hosts_running"), 0),
        **dict.fromkeys(("total_instances", "total_errors"), 0),
    }


_rule = family("os_compute_api:os-simple-tenant-usage")
_audit_rule = family("os_compute_api:os-instance-usage-audit-log")
_LIST_RULE, _SHOW_RULE = _rule("list", ADMIN), _rule("show", READER)
_MONTH_RULE = define(
    "os_compute_api:hostler:usage", bound_by(READER, "os-simple-tenant-usage:show")
)
_PATH, _LOG = "/os-simple-tenant-usage", "/os-instance_usage_audit_log"
_QUERY = {"start": 0, "end": 0, "marker": 0, "limit": _PAGED_SINCE}

ROUTES = [
    Route(
        "GET",
        _PATH,
        _LIST_RULE,
        index,
        query=_QUERY | {"detailed": 0},
        tolerant=True,
        exact_path=True,
    ),
    Route(
        "GET",
        f"{_PATH}/{{project_id}}",
        _SHOW_RULE,
        show,
        query=_QUERY,
        tolerant=True,
        load=Load.LIST,
    ),
    Route("GET", "/hostler/usage", _MONTH_RULE, show_month, query=("month",)),
    Route("GET", _LOG, _audit_rule("list", ADMIN), list_audit_log, tolerant=True),
    Route("GET", f"{_LOG}/{{before}}", _audit_rule("show", ADMIN), show_audit_log, tolerant=True),
]
