"""Reading a guest's console. It changes nothing, so it waits for no command."""

import re
from collections.abc import Mapping

from compute_agent.drivers import Driver
from hostler.model.errors import Unavailable

MOST_BYTES = 100 * 1024

# A guest must not steer its reader's terminal: escape sequences go, then other controls.
_CONTROLS = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def read(drivers: Mapping[str, Driver], host: str, server_id: str) -> str | None:
    driver = drivers.get(host)
    if driver is None:
        raise Unavailable(f"This agent does not serve {host}.")
    if driver.guest(server_id) is None:
        return None
    output = driver.console_log(server_id, MOST_BYTES)[-MOST_BYTES:]
    return _CONTROLS.sub("", output.decode(errors="replace"))
