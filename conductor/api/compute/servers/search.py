"""Lists of servers, and the search that a query string stands for."""

from functools import lru_cache
from ipaddress import ip_address
from itertools import product

from msgspec.structs import replace

from conductor.api.compute.servers import views
from conductor.api.framework import paging, wire
from conductor.api.framework.query import Query
from conductor.api.framework.routes import Json, Request, Route
from conductor.policy import ADMIN, READER, bound_by, family
from conductor.servers import queries
from conductor.servers.operations import MOST_TAGS
from conductor.servers.queries import SHOW_RULE
from hostler.model.errors import bad_parameter
from hostler.model.moves import MoveStage
from hostler.model.searches import Pattern, Phase, ServerSearch, SortKey
from hostler.model.servers import LIVE_STATES, STRANDED_TASKS, State, Task
from hostler.model.text import patterns

_rule = family("os_compute_api:servers")
_ALL_FILTERS_RULE = _rule("allow_all_filters", ADMIN)
# The two differ only by the host. With neither or both, the host does not matter.
_WHILE_IDLE = frozenset({"ACTIVE", "PAUSED", "UNKNOWN"})
_HOST_NAMES = ("host", "node")
# The parameters that Nova takes as regular expressions, and their fields.
_PATTERNS = {"name": "name", "hostname": "hostname", "ip": "ipv4", "ip6": "ipv6"}
# With no operator in it, one of these is a whole value: the zone east is not east-2.
_VALUES_OR_PATTERNS = {
    "key_name": "key_name",
    "reservation_id": "reservation_id",
    "availability_zone": "zone",
    "node": "host",
}
_SORT_FIELDS = {
    "created_at": "id",
    "uuid": "id",
    "updated_at": "updated_at",
    "launched_at": "launched_at",
    "terminated_at": "deleted_at",
    "display_name": "name",
    "hostname": "hostname",
    "key_name": "key_name",
    "launch_index": "launch_index",
    "project_id": "project_id",
    "user_id": "user_id",
    "vm_state": "state",
    "task_state": "task",
    "locked": "locked_by",
    **dict.fromkeys(_HOST_NAMES, "host"),
}


def index(request: Request) -> Json:
    with queries.search_names(request, _search(request), request.query.text("marker")) as found:
        entries = (
            (id_, {"id": id_, "name": name, "links": wire.links(request, "servers", id_)})
            for id_, name in found
        )
        return paging.listing(request, "servers", entries)


def detail(request: Request) -> Json:
    marker = request.query.text("marker")
    with queries.search(request, _search(request), marker, request.version >= 26) as found:
        return paging.listing(
            request, "servers", paging.by_id(views.listed(request, each) for each in found)
        )


def _parameters() -> dict[str, int]:
    """Each with its first microversion."""
    names = [*paging.PARAMETERS, "sort_key", "sort_dir", "all_tenants", "project_id", "tenant_id"]
    names += [*_PATTERNS, *_VALUES_OR_PATTERNS, "host", "uuid", "user_id", "image", "flavor"]
    names += ["status", "vm_state", "task_state", "deleted", "changes-since", "config_drive"]
    tags = dict.fromkeys(("tags", "tags-any", "not-tags", "not-tags-any"), 26)
    return dict.fromkeys(names, 1) | tags | {"changes-before": 66, "locked": 73}


def _search(request: Request) -> ServerSearch:
    query = request.query
    statuses = _statuses(request)
    since, before = query.period()
    search = ServerSearch(
        project_id=_project(request),
        deleted=_deleted(request, statuses, by_time=since is not None or before is not None),
        phases=_phases(statuses, query.text("vm_state"), query.text("task_state")),
        idle_statuses=tuple(statuses & _WHILE_IDLE) or None,
        # Every server has a config drive, and none has an empty id.
        id="" if query.flag("config_drive") is False else _lower(query.text("uuid")),
        user_id=_user(request),
        locked=query.flag("locked"),
        flavor_id=_reference(query, "flavor"),
        image_id=_lower(_reference(query, "image")),
        hosts=_hosts(request),
        default_zone=request.conf.default_availability_zone,
        changed_since=since,
        changed_before=before,
        all_tags=_tags(query, "tags"),
        any_tag=_tags(query, "tags-any"),
        not_all_tags=_tags(query, "not-tags"),
        no_tag=_tags(query, "not-tags-any"),
        order=_order(request),
        expected=paging.page_size(request),
    )
    return _with_patterns(request, search)


def _project(request: Request) -> str | None:
    asked = request.query.text("project_id") or request.query.text("tenant_id")
    if request.query.flag("all_tenants"):
        request.require(f"{request.rule}:get_all_tenants")
        return asked
    own = request.caller.project_id
    return own if asked in (None, "", own) else ""  # no server has an empty project


def _user(request: Request) -> str | None:
    asked = request.query.text("user_id")
    if request.query.flag("all_tenants") or (own := request.only_user(SHOW_RULE)) is None:
        return asked
    return own if asked in (None, own) else ""  # no server has an empty user


def _statuses(request: Request) -> frozenset[str]:
    asked = frozenset(text.upper() for text in request.query.texts("status"))
    if request.version >= 38 and not asked <= views.KNOWN_STATUSES:
        raise bad_parameter("status", f"one of: {', '.join(sorted(views.KNOWN_STATUSES))}")
    return asked


def _deleted(request: Request, statuses: frozenset[str], by_time: bool) -> bool | None:
    """Whoever asks what has changed is also told what has gone."""
    asked = request.query.flag("deleted")
    if asked or "DELETED" in statuses:
        request.require(_ALL_FILTERS_RULE)
    if asked is None and not by_time and "DELETED" not in statuses:
        return False
    return asked


@lru_cache(maxsize=64)
def _phases(
    statuses: frozenset[str], vm_state: str | None, doing: str | None
) -> frozenset[Phase] | None:
    if not statuses and vm_state is None and doing is None:
        return None
    return frozenset(
        (state, task, stage)
        for state, task, stage in product(State, (None, *Task), MoveStage)
        if (
            not statuses
            or views.status(state, task, stage) in statuses
            or (statuses & _WHILE_IDLE and state in LIVE_STATES and task in STRANDED_TASKS)
        )
        and vm_state in (None, state.vm_state)
        and doing in (None, views.task_state(state, task, stage))
    )


def _with_patterns(request: Request, search: ServerSearch) -> ServerSearch:
    refusal = None
    for name, field in (_PATTERNS | _VALUES_OR_PATTERNS).items():
        if (text := _short_text(request.query, name)) is None:
            continue
        if name in _VALUES_OR_PATTERNS and not patterns.has_operators(text):
            search = search if name == "node" else replace(search, **{field: text})
            continue
        text = _whole_address(text) if name in ("ip", "ip6") else text
        try:
            patterns.matcher(text)
            search = replace(search, patterns=(*search.patterns, Pattern(field, text)))
        except patterns.BadPattern as cause:
            refusal = bad_parameter(name, f"a regular expression in RE2's syntax ({cause})")
            if name not in ("name", "availability_zone"):
                raise refusal from None
            search = replace(search, **{field: text})
    # Clients look a server up by sending its name as it is, even one such as "c++ (old".
    if refusal:
        with queries.search_names(request, replace(search, expected=1)) as found:
            if not any(found):
                raise refusal
    return search


def _short_text(query: Query, name: str) -> str | None:
    text = query.text(name)
    if text and len(text) > 512:
        raise bad_parameter(name, "at most 512 characters")
    return text


def _whole_address(pattern: str) -> str:
    """A whole address matches itself alone, however it is spelt."""
    try:
        return "^" + str(ip_address(pattern)).replace(".", r"\.") + "$"
    except ValueError:
        return pattern


def _lower(text: str | None) -> str | None:
    return text and text.lower()


def _reference(query: Query, name: str) -> str | None:
    """An id, given as such or as a URL."""
    text = _short_text(query, name)
    return text and text.rpartition("/")[2]


def _tags(query: Query, name: str) -> tuple[str, ...] | None:
    tags = tuple(tag for text in query.texts(name) for tag in text.split(","))
    if len(tags) > MOST_TAGS:
        raise bad_parameter(name, f"at most {MOST_TAGS} tags")
    return tags or None


def _hosts(request: Request) -> tuple[str, ...] | None:
    given = {name: host for name in _HOST_NAMES if (host := request.query.text(name)) is not None}
    if given:
        request.require(_ALL_FILTERS_RULE)
    if patterns.has_operators(given.get("node", "")):
        del given["node"]
    wanted = [{host} for host in given.values()]
    return tuple(set.intersection(*wanted)) if wanted else None


def _order(request: Request) -> tuple[SortKey, ...]:
    keys = request.query.texts("sort_key") or ["created_at"]
    directions = [text.lower() for text in request.query.texts("sort_dir")] or ["desc"]
    if not set(keys) <= _SORT_FIELDS.keys():
        raise bad_parameter("sort_key", f"one of: {', '.join(sorted(_SORT_FIELDS))}")
    if not set(directions) <= {"asc", "desc"} or len(directions) > len(keys):
        raise bad_parameter("sort_dir", "asc or desc, at most once for each sort_key")
    if any(key in _HOST_NAMES for key in keys):
        request.require(_ALL_FILTERS_RULE)
    directions += directions[:1] * (len(keys) - len(directions))
    return tuple(
        SortKey(_SORT_FIELDS[key], direction == "desc")
        for key, direction in zip(keys, directions, strict=True)
    )


_rule("index:get_all_tenants", ADMIN)
_rule("detail:get_all_tenants", bound_by(ADMIN, "servers:index:get_all_tenants"))
_DETAIL_RULE = _rule("detail", bound_by(READER, "servers:index"))

ROUTES = [
    Route("GET", "/servers", _rule("index", READER), index, query=_parameters()),
    Route("GET", "/servers/detail", _DETAIL_RULE, detail, query=_parameters()),
]
