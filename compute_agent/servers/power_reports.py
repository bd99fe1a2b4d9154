"""What conductors have heard of one host's guests, so that only changes are reported."""

from collections.abc import Iterable, Mapping

from compute_agent.drivers import Driver, Guest
from compute_agent.tasks.steps import Do, Steps
from hostler.model.guests import Power, PowerReport, ResyncReport, ServerResult

_Addresses = tuple[tuple[str, str], ...]
_UNSURE = "unsure"


class Reported:
    def __init__(self, reports: Iterable[PowerReport] = ()) -> None:
        self._powers: dict[str, Power | str] = {}  # or _UNSURE
        self._addresses: dict[str, _Addresses | str] = {}  # of those that have any, or _UNSURE
        for report in reports:
            self.note(report)

    def changed(self, guests: Mapping[str, Guest]) -> list[str]:
        """One that waits for room on the disk is always among them, so that it can be resumed."""
        differing = [
            server_id
            for server_id, guest in guests.items()
            if guest.power is Power.DISK_FULL or not self.is_known(server_id, guest)
        ]
        return differing + [server_id for server_id in self._powers if server_id not in guests]

    def is_known(self, server_id: str, seen: Guest | PowerReport) -> bool:
        addresses = self._addresses.get(server_id, ())
        return seen.power == self._powers.get(server_id) and seen.addresses == addresses

    def note(self, heard: PowerReport | ServerResult) -> None:
        """A result says nothing of addresses."""
        server_id = heard.server_id
        if heard.power is None or isinstance(heard, PowerReport):
            self._powers.pop(server_id, None)
            self._addresses.pop(server_id, None)
        if heard.power is not None:
            self._powers[server_id] = heard.power
            if isinstance(heard, PowerReport) and heard.addresses:
                self._addresses[server_id] = heard.addresses

    def doubt(self, server_ids: Iterable[str], addresses_too: bool = False) -> None:
        """Have these guests reported, changed or not."""
        unsure = dict.fromkeys(server_ids, _UNSURE)
        self._powers.update(unsure)
        if addresses_too:
            self._addresses.update(unsure)

    def summary(self, host: str) -> ResyncReport:
        return ResyncReport(
            host,
            {id_: power for id_, power in self._powers.items() if isinstance(power, Power)},
            {id_: pairs for id_, pairs in self._addresses.items() if isinstance(pairs, tuple)},
        )


def report_of(server_id: str, guest: Guest | None, record: ServerResult | None) -> PowerReport:
    """It names a generation only if the journal knows that one to be the last."""
    if guest is None:
        return PowerReport(server_id, None, record.generation if record else 0)
    if record is None or guest.generation > record.generation:
        return PowerReport(server_id, guest.power, 0, guest.addresses)
    return PowerReport(server_id, guest.power, record.generation, guest.addresses, record.signature)


def in_boot(driver: Driver, boot_id: str) -> Steps[bool]:
    """Asked after guests were read: whether it was no reboot of the host that ended any."""
    if (yield Do(driver.shutting_down)):
        return False
    return bool((yield Do(driver.boot_id)) == boot_id)
