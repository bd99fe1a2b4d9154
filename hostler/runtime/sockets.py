"""Listening sockets, bound here or handed down by a supervisor."""

import os
import socket

from hostler.model.errors import ConfigError

BACKLOG = 4096
FIRST_INHERITED_FD = 3


def bind(host: str, port: int, set_by: str) -> socket.socket:
    """Listen on an address. `set_by` names the option or flag to blame if that fails."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind)
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
            listener.listen(BACKLOG)
        except OSError:
            listener.close()
            raise
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise ConfigError(f"cannot listen on {host}:{port}: {reason}; check {set_by}") from None
    return listener


def inherited() -> socket.socket | None:
    """The socket passed by socket activation, as sd_listen_fds(3) describes it. Taken once."""
    if os.environ.pop("LISTEN_PID", None) != str(os.getpid()):
        return None
    count = os.environ.pop("LISTEN_FDS", "0")
    if count != "1":
        raise ConfigError(f"socket activation passed {count} sockets, and one is needed")
    os.set_inheritable(FIRST_INHERITED_FD, False)
    return socket.socket(fileno=FIRST_INHERITED_FD)
