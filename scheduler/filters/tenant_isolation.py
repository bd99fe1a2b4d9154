"""Aggregate keys that start with `filter_tenant_id` keep their hosts for the projects named."""

from oslo_config.cfg import ConfigOpts

from hostler.model.aggregates import PROJECTS
from scheduler.rules import Filter, Hosts, Labels, Mask, Outlook, Reason, Request


class TenantIsolationFilter(Filter):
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
