"""A process that thaws one guest once its standard input closes, as it does when the agent dies.

Its arguments are libvirt's URI, the server's id, and a file to remove once the guest is thawed.
"""

import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import libvirt

ANSWER_SECONDS = 15
RETRY_SECONDS = 5.0
GIVE_UP_SECONDS = 24 * 3600.0


def thaw(connection: libvirt.virConnect, server_id: str) -> int:
    """How many file systems were frozen. Raises if it is worth trying again."""
    try:
        domain = connection.lookupByUUIDString(server_id)
        if not (domain.isActive() or domain.hasManagedSaveImage()):
            return 0
        domain.agentSetResponseTimeout(ANSWER_SECONDS)  # or a guest could hold the call for ever
        return int(domain.fsThaw())
    except libvirt.libvirtError as error:
        # A guest agent whose thaw is turned off answers so, and would never answer otherwise.
        refused = "unable to execute QEMU agent command" in str(error)
        if refused or error.get_error_code() == libvirt.VIR_ERR_NO_DOMAIN:
            return 0
        raise


def main(uri: str, server_id: str, marker: str) -> None:
    sys.stdin.read()
    libvirt.registerErrorHandler(lambda *_: None, None)
    ends_at = time.monotonic() + GIVE_UP_SECONDS
    while Path(marker).exists() and time.monotonic() < ends_at:
        with suppress(libvirt.libvirtError), closing(libvirt.open(uri)) as connection:
            thaw(connection, server_id)
            Path(marker).unlink(missing_ok=True)
            return
        time.sleep(RETRY_SECONDS)


if __name__ == "__main__":
    main(*sys.argv[1:])
