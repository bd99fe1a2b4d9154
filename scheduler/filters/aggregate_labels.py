"""`aggregate_instance_extra_specs:KEY`: some value that the host's aggregates give must match."""

from hostler.model.specs.conditions import matches
from scheduler.rules import Filter, Hosts, Labels, Mask, Outlook, Reason, Request, Scores


class AggregateLabelsFilter(Filter):
    shape_only = True
    order = 40

    def applies(self, request: Request) -> bool:
        return bool(request.shape.needs.labels)

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.labels().test(lambda labels: not _unmet(labels, request))

    def shortfall(self, hosts: Hosts, request: Request) -> Scores:
        return hosts.labels().number(lambda labels: len(_unmet(labels, request)))

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        labels = host.labels()[0]
        return [_reason(labels, *unmet) for unmet in _unmet(labels, request)]


def _unmet(labels: Labels, request: Request) -> list[tuple[str, str]]:
    return [
        (key, condition)
        for key, condition in request.shape.needs.labels
        if not any(matches(value, condition) for value in labels.get(key, ()))
    ]


def _reason(labels: Labels, key: str, condition: str) -> Reason:
    need = f"{key}={condition}"
    if key not in labels:
        wants, has = f"the aggregate key {key}", "is in no aggregate that has it"
        return Reason("label-missing", need, "none", Outlook.NEVER, wants, has)
    wants, has = f"its flavor's value of the aggregate key {key}", "has a different value"
    return Reason("label-differs", need, ",".join(labels[key]), Outlook.NEVER, wants, has)
