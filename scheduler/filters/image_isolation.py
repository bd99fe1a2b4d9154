"""An image property that a host's aggregates set too must be among their values."""

from oslo_config.cfg import ConfigOpts

from scheduler.rules import Filter, Hosts, Labels, Mask, Outlook, Reason, Request


class ImageIsolationFilter(Filter):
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
