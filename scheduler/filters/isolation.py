"""Hosts that are kept for some projects, flavors, images or traits."""

from collections.abc import Iterator

from oslo_config.cfg import ConfigOpts

from hostler.model.aggregates import FLAVORS, PROJECTS
from scheduler.filters.base import FacetFilter
from scheduler.rules import Filter, Hosts, Labels, Mask, Outlook, Reason, Request

_PREFIX = "trait:"


class TenantIsolationFilter(Filter):
    """Aggregate keys that start with `filter_tenant_id` keep their hosts for the projects named."""

    order = 30

    def __init__(self, conf: ConfigOpts) -> None:
        self._confine_named: bool = conf.scheduler.limit_tenants_to_placement_aggregate
        self._confine_all: bool = conf.scheduler.placement_aggregate_required_for_tenants

    def in_use(self, fleet: Hosts) -> bool:
        return self._confine_all or any(key.startswith(PROJECTS) for key in fleet.label_keys())

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        project, confined = request.project_id, self._is_confined(hosts, request)

        def admits(labels: Labels) -> bool:
            projects = _projects(labels)
            return project in projects if projects else not confined

        return hosts.labels().test(admits)

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        need, projects = request.project_id, ",".join(_projects(host.labels()[0]))
        if projects:
            wants, has = "a host that is open to its project", "is not"
            return [Reason("other-project", need, projects, Outlook.NEVER, wants, has)]
        wants, has = "a host that is set aside for its project", "is not"
        return [Reason("project-confined", need, "none", Outlook.NEVER, wants, has)]

    def _is_confined(self, hosts: Hosts, request: Request) -> bool:
        if self._confine_all or not self._confine_named:
            return self._confine_all
        everywhere = hosts.fleet().labels().distinct()
        return any(request.project_id in _projects(labels) for labels in everywhere)


def _projects(labels: Labels) -> list[str]:
    return [one for key, values in labels.items() if key.startswith(PROJECTS) for one in values]


class FlavorIsolationFilter(Filter):
    """The aggregate key `instance_type` keeps its hosts for the flavors that it names."""

    order = 32

    def in_use(self, fleet: Hosts) -> bool:
        return FLAVORS in fleet.label_keys()

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        name = request.flavor.name
        return hosts.labels().test(lambda labels: FLAVORS not in labels or name in labels[FLAVORS])

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        name, allowed = request.flavor.name, ",".join(host.labels()[0][FLAVORS])
        wants, has = f"a host that takes the flavor {name}", "is kept for other flavors"
        return [Reason("other-flavor", name, allowed, Outlook.NEVER, wants, has)]


class ImageIsolationFilter(Filter):
    """An image property that a host's aggregates set too must be among their values."""

    order = 34

    def __init__(self, conf: ConfigOpts) -> None:
        options = conf.filter_scheduler
        namespace = options.aggregate_image_properties_isolation_namespace
        separator = options.aggregate_image_properties_isolation_separator
        self._prefix: str = namespace + separator if namespace else ""

    def in_use(self, fleet: Hosts) -> bool:
        return any(key.startswith(self._prefix) for key in fleet.label_keys())

    def applies(self, request: Request) -> bool:
        return bool(request.image.properties)

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        compared = self._compared(hosts, request)
        return hosts.labels().test(lambda labels: not (compared and _clashes(labels, compared)))

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        labels, compared, found = host.labels()[0], self._compared(host, request), []
        for key in _clashes(labels, compared):
            need, supply = f"{key}={compared[key]}", ",".join(labels[key])
            wants, has = f"a host that takes its image's {key}", "is kept for other values"
            found.append(Reason("other-image-property", need, supply, Outlook.NEVER, wants, has))
        return found

    def _compared(self, hosts: Hosts, request: Request) -> dict[str, str]:
        return {
            key: value
            for key, value in request.image.properties.items()
            if key in hosts.label_keys() and key.startswith(self._prefix)
        }


def _clashes(labels: Labels, properties: dict[str, str]) -> list[str]:
    return [key for key, value in properties.items() if key in labels and value not in labels[key]]


class IsolatedHostsFilter(Filter):
    """`isolated_images` run only on `isolated_hosts`, which by default run nothing else."""

    order = 36

    def __init__(self, conf: ConfigOpts) -> None:
        options = conf.filter_scheduler
        self._hosts = frozenset(options.isolated_hosts)
        self._images = frozenset(options.isolated_images)
        self._exclusive = bool(self._hosts and options.restrict_isolated_hosts_to_isolated_images)

    def in_use(self, fleet: Hosts) -> bool:
        return self._exclusive or bool(self._images)

    def applies(self, request: Request) -> bool:
        return self._exclusive or request.image.id in self._images

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        isolated = hosts.named(self._hosts)
        return isolated if request.image.id in self._images else ~isolated

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        if request.image.id in self._images:
            wants, has = "an isolated host for its image", "is not one"
            return [Reason("image-isolated", "isolated", "ordinary", Outlook.NEVER, wants, has)]
        wants, has = "a host that takes its image", "is kept for isolated images"
        return [Reason("host-isolated", "ordinary", "isolated", Outlook.NEVER, wants, has)]


class TraitIsolationFilter(FacetFilter[Labels]):
    """An aggregate with `trait:X=required` keeps its hosts for requests that require X."""

    order = 38
    facet = staticmethod(Hosts.labels)
    shortfall = Filter.shortfall  # no host is nearer than another

    def in_use(self, fleet: Hosts) -> bool:
        return any(key.startswith(_PREFIX) for key in fleet.label_keys())

    def unmet(self, labels: Labels, request: Request) -> Iterator[Reason]:
        keys = (key for key in labels if key.startswith(_PREFIX) and "required" in labels[key])
        for trait in (key.removeprefix(_PREFIX) for key in keys):
            if trait not in request.shape.needs.traits:
                has = f"is kept for servers that require the trait {trait}"
                wants = "a host that is open to it"
                yield Reason("trait-not-asked-for", "none", trait, Outlook.NEVER, wants, has)
