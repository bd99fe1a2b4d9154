"""An aggregate with `trait:X=required` keeps its hosts for requests that require X."""

from scheduler.rules import Filter, Hosts, Labels, Mask, Outlook, Reason, Request

_PREFIX = "trait:"


class TraitIsolationFilter(Filter):
    shape_only = True
    order = 38

    def in_use(self, fleet: Hosts) -> bool:
        return any(key.startswith(_PREFIX) for key in fleet.label_keys())

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.labels().test(lambda labels: not _not_asked_for(labels, request))

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        wants, has = "a host that is open to it", "is kept for servers that require the trait "
        return [
            Reason("trait-not-asked-for", "none", trait, Outlook.NEVER, wants, has + trait)
            for trait in _not_asked_for(host.labels()[0], request)
        ]


def _not_asked_for(labels: Labels, request: Request) -> list[str]:
    keys = (key for key in labels if key.startswith(_PREFIX) and "required" in labels[key])
    traits = (key.removeprefix(_PREFIX) for key in keys)
    return [trait for trait in traits if trait not in request.shape.needs.traits]
