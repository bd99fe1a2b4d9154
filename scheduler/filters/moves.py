"""What a server that has had a host asks of its next one."""

from collections.abc import Iterator

from scheduler.fleet.columns import Platform
from scheduler.rules import Departure, Filter, Hardware, Hosts, Mask, Outlook, Reason, Request

_FOLLOWS_THE_HOST = ("host-model", "host-passthrough")


class OwnHostFilter(Filter):
    """A server that moves leaves its host, unless it is resized and may stay."""

    order = 3  # first, so that its own host is a refusal's main cause only if there is no other

    def applies(self, request: Request) -> bool:
        return request.departure is not None and not request.departure.may_stay

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        assert request.departure is not None
        return ~hosts.named((request.departure.source,))

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        return [Reason("own-host", 1, 0, Outlook.NEVER, "another host", "is its own")]


class DepartureFilter(Filter):
    """A server that moves, or is unshelved, needs a host that can run its guest as it is.

    Neither it nor one that is built anew may go where an old copy has yet to be removed. That host
    would take the copy for the guest, and never answer the older command to remove it.
    """

    order = 28  # after what was asked by name, so that a named host's own lack is the cause

    def applies(self, request: Request) -> bool:
        return bool(request.departure or request.uncleared or request.hardware)

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        departure, mask = request.departure, ~hosts.named(request.uncleared)
        if departure or request.hardware:
            mask = mask & hosts.platforms().test(lambda each: not any(_lacks(each, request)))
        if departure and departure.with_suspended_peers:
            mask = mask & ~hosts.named(departure.with_suspended_peers)
        disks = departure.with_its_disks if departure else None
        return mask if disks is None else mask & hosts.named(disks)

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        departure, name = request.departure, host.name(0)
        found = list(_lacks(host.platforms()[0], request))
        if name in request.uncleared:
            wants, has = "a host with no old copy of it", "has yet to remove 1"
            found.append(Reason("old-copy", 0, 1, Outlook.NOT_NOW, wants, has))
        if departure and name in departure.with_suspended_peers:
            wants, has = "a host with no suspended server of its lease", "has such a server"
            found.append(Reason("suspended-peer", 0, 1, Outlook.NOT_NOW, wants, has))
        disks = departure.with_its_disks if departure else None
        if disks is not None and name not in disks:
            wants, has = "the shared storage that holds its disks", "does not have it"
            found.append(Reason("other-storage", 1, 0, Outlook.NEVER, wants, has))
        return found


def _lacks(platform: Platform, request: Request) -> Iterator[Reason]:
    if departure := request.departure:
        source = departure.platform
        had = Hardware(source.architecture, source.hypervisor_type, departure.machine)
        yield from _lacks_hardware(platform, had)
        yield from _lacks_features(platform, departure)
    elif request.hardware:
        yield from _lacks_hardware(platform, request.hardware)


def _lacks_hardware(platform: Platform, had: Hardware) -> Iterator[Reason]:
    wanted, given = (f"{p.hypervisor_type} on {p.architecture}" for p in (had, platform))
    if wanted != given:
        yield Reason("other-hypervisor", wanted, given, Outlook.NEVER, wanted, f"has {given}")
    if (machine := had.machine) is None:
        return
    for code, what, need, offered in (
        ("machine-type", "machine type", machine.machine_type, platform.machine_types),
        ("cpu-model", "CPU model", machine.cpu_model, platform.cpu_models),
    ):
        if need and offered is not None and need not in offered:
            has = f"offers {len(offered)} others"
            yield Reason(code, need, len(offered), Outlook.NEVER, f"the {what} {need}", has)


def _lacks_features(platform: Platform, departure: Departure) -> Iterator[Reason]:
    """A guest that is started afresh takes the new host's CPU. One that runs on keeps its own."""
    if departure.live and departure.machine and departure.machine.cpu_mode in _FOLLOWS_THE_HOST:
        needed = departure.platform.cpu_info.features
        if missing := sorted(set(needed) - set(platform.cpu_info.features)):
            wants = f"the {len(needed)} CPU features that it runs with"
            has = f"lacks {len(missing)}, such as {missing[0]}"
            supply = len(needed) - len(missing)
            yield Reason("cpu-features", len(needed), supply, Outlook.NEVER, wants, has)


class RetryFilter(Filter):
    """A server does not go back to a host where its build failed."""

    order = 90

    def applies(self, request: Request) -> bool:
        return bool(request.failed_hosts)

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return ~hosts.named(request.failed_hosts)

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        wants, has = "a host that it has not tried", "has turned it away"
        return [Reason("already-tried", "untried", "tried", Outlook.NOT_NOW, wants, has)]
