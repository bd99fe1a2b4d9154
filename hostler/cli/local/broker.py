"""The private broker of a local cloud."""

import re
import secrets
import shutil
import socket
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple
from urllib.parse import quote

from hostler.cli.local.child import Program
from hostler.cli.local.settings import Overlay
from hostler.cli.local.state import StateDir
from hostler.conf.cells import PREFIX
from hostler.model.hosts import DEFAULT_CELL
from hostler.runtime.files import write_private

# A unix socket's path has a limit of 107 bytes.
_FIT_FOR_SOCKET_URL = re.compile(r"[A-Za-z0-9_./-]{1,100}")
# Messages are hints and the ledger is the record, so nothing is saved.
_ALWAYS = ['save ""', "appendonly no", "daemonize no", "tcp-backlog 128"]


class Broker(NamedTuple):
    url: str
    program: Program | None


def brokers_of(state: StateDir, overlay: Overlay, cells: Iterable[str]) -> dict[str, Broker]:
    """By cell. The default cell's is number 1, and the others follow in order of name."""
    brokers = {}
    for number, cell in enumerate([DEFAULT_CELL, *sorted({*cells} - {DEFAULT_CELL})], start=1):
        section = "DEFAULT" if cell == DEFAULT_CELL else PREFIX + cell
        given = overlay.get(section, {}).get("transport_url")
        brokers[cell] = Broker(given[0], None) if given else private_broker(state, number)
    return brokers


def private_broker(state: StateDir, number: int = 1) -> Broker:
    stem = "broker" if number == 1 else f"broker-{number}"
    server = shutil.which("redis-server") or shutil.which("valkey-server")
    if server is None:
        return Broker(f"file://{quote(str(state.root / stem))}", None)

    path = str(state.run / f"{stem}.sock")
    if _FIT_FOR_SOCKET_URL.fullmatch(path):
        url = f"redis+unix://{path}"
        lines = ["port 0", f"unixsocket {path}", "unixsocketperm 600"]
        probe = partial(_answers, socket.AF_UNIX, path, "PING")
    else:
        port, password = _free_port(), secrets.token_hex(24)
        url = f"redis://:{password}@127.0.0.1:{port}/0"
        lines = ["bind 127.0.0.1", f"port {port}", f"requirepass {password}"]
        probe = partial(_answers, socket.AF_INET, ("127.0.0.1", port), f"AUTH {password}")
    config_file = state.etc / f"{stem}.redis"
    write_private(config_file, "\n".join([*lines, *_ALWAYS, ""]), durable=False)
    return Broker(url, Program(f"broker-{number}", [server, str(config_file)], probe=probe))


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _answers(family: socket.AddressFamily, address: str | tuple[str, int], command: str) -> bool:
    try:
        with socket.socket(family) as connection:
            connection.settimeout(0.5)
            connection.connect(address)
            connection.sendall(f"{command}\r\n".encode())
            return connection.recv(64).startswith(b"+")
    except OSError:
        return False
