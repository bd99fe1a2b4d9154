"""What a conductor may ask about guests. It changes nothing, so it waits for no command."""

import re
from collections.abc import Iterable, Mapping

from compute_agent.drivers import Driver
from compute_agent.hosts.context import Results
from hostler.model.diagnostics import Diagnostics
from hostler.model.errors import Unavailable
from hostler.model.guests import ServerResult
from hostler.model.recovery import GuestDetails
from hostler.model.tasks import SERVER, ResultStatus

MOST_CONSOLE_BYTES = 100 * 1024

# A guest must not steer its reader's terminal: escape sequences go, then other controls.
_CONTROLS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def console_log(drivers: Mapping[str, Driver], host: str, server_id: str) -> str | None:
    driver = _driver_of(drivers, host)
    if driver.guest(server_id) is None:
        return None
    output = driver.console_log(server_id, MOST_CONSOLE_BYTES)[-MOST_CONSOLE_BYTES:]
    return _CONTROLS.sub("", output.decode(errors="replace"))


def diagnostics(drivers: Mapping[str, Driver], host: str, server_id: str) -> Diagnostics | None:
    return _driver_of(drivers, host).diagnostics(server_id)


def examine(
    drivers: Mapping[str, Driver], journal: Results, host: str, server_ids: Iterable[str]
) -> dict[str, GuestDetails]:
    """For a repair: these servers, and every other that has a guest on the host."""
    driver = _driver_of(drivers, host)
    guests, found = driver.guests(), {}
    for server_id in {*server_ids, *guests}:
        record = journal.get(host, (SERVER, server_id))
        recorded = record.generation if record else 0
        if guest := guests.get(server_id):
            found[server_id] = GuestDetails(
                power=guest.power,
                generation=max(recorded, guest.generation),
                machine=guest.machine,
                papers=driver.papers(server_id),
            )
        else:
            found[server_id] = GuestDetails(generation=recorded, destroyed=_destroyed(record))
    return found


def _driver_of(drivers: Mapping[str, Driver], host: str) -> Driver:
    if host not in drivers:
        raise Unavailable(f"This agent does not serve {host}.")
    return drivers[host]


def _destroyed(record: ServerResult | None) -> bool:
    """A guest that has left, or has yet to come, lives on another host."""
    if record is None or record.of_move:
        return False
    return record.status is ResultStatus.DONE and record.gone
