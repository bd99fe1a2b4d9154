"""Telling a repair what a host has. It changes nothing, so it waits for no command."""

from collections.abc import Iterable, Mapping

from compute_agent.drivers import Driver
from compute_agent.hosts.context import Records
from hostler.model.errors import Unavailable
from hostler.model.guests import ResultStatus, ServerResult
from hostler.model.recovery import Examined


def examine(
    drivers: Mapping[str, Driver], records: Records, host: str, server_ids: Iterable[str]
) -> dict[str, Examined]:
    """Of these servers, and of every other that has a guest on the host."""
    driver = drivers.get(host)
    if driver is None:
        raise Unavailable(f"This agent does not serve {host}.")
    guests, found = driver.guests(), {}
    for server_id in {*server_ids, *guests}:
        record = records.get(host, server_id)
        recorded = record.generation if record else 0
        if guest := guests.get(server_id):
            found[server_id] = Examined(
                power=guest.power,
                generation=max(recorded, guest.generation),
                machine=guest.machine,
                papers=driver.papers(server_id),
            )
        else:
            found[server_id] = Examined(generation=recorded, destroyed=_destroyed(record))
    return found


def _destroyed(record: ServerResult | None) -> bool:
    """A guest that has left, or has yet to come, lives on another host."""
    if record is None or record.of_move:
        return False
    return record.status is ResultStatus.DONE and record.power is None
