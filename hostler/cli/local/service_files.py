"""The configuration file and the command of each service and private broker."""

import re
import secrets
import shutil
import socket
import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from hostler.cli.local.child import Program
from hostler.cli.local.settings import Overlay, Settings
from hostler.cli.local.state import StateDir
from hostler.conf.cells import PREFIX
from hostler.conf.ini import as_written
from hostler.conf.options import networking
from hostler.conf.options.common import port_option
from hostler.model.hosts import DEFAULT_CELL
from hostler.model.quotas import UNLIMITED
from hostler.runtime.files import write_private

# SQLite has no timeout for a transaction whose process has frozen, and all others wait for it.
# The systemd units have the same figure.
WATCHDOG_SECONDS = 8.0

_HEADER = "# hostler up writes this file at every start. To change it, use --config-file.\n"
_Sections = dict[str, Mapping[str, object]]
_MODULES = {"scheduler": "scheduler", "conductor": "conductor", "compute-agent": "compute_agent"}

# A unix socket's path has a limit of 107 bytes.
_FIT_FOR_SOCKET_URL = re.compile(r"[A-Za-z0-9_./-]{1,100}")
# A lost message is sent again from the ledger, so Redis saves nothing.
_ALWAYS = ['save ""', "appendonly no", "daemonize no", "tcp-backlog 128"]


class ServiceFiles:
    def __init__(
        self, state: StateDir, settings: Settings, transport_url: str, cells: Mapping[str, str] = {}
    ) -> None:
        self._cells = cells  # the URL of each but the default
        self._state = state
        self._settings = settings
        self._transport_url = transport_url
        for kind in _MODULES:
            for stale in state.etc.glob(f"{kind}-[0-9]*.conf"):
                stale.unlink()

    def scheduler(self, number: int) -> Program:
        return self._program("scheduler", number, self._controller())

    def conductor(self, number: int, listener: socket.socket, declare_default: bool) -> Program:
        sections: _Sections = {
            **self._controller(),
            **({"network.default": {}} if declare_default else {}),
            "api": {"port": self._settings.port},
            "networking": {"max_unattached_ports": UNLIMITED},
            "network_quota": {option.dest: UNLIMITED for option in networking.QUOTA},
            "images": {"store_path": self._state.data / "images"},
            **{PREFIX + cell: {"transport_url": url} for cell, url in self._cells.items()},
        }
        return replace(self._program("conductor", number, sections), listener=listener)

    def agent(self, number: int, count: int, cell: str = DEFAULT_CELL, first: int = 1) -> Program:
        """One of the `count` that share a cell's hosts, whose numbers start at `first`."""
        simulated = {
            "fleet": self._state.fleet_file,
            "cell": cell,
            "agent_index": number - first,
            "agent_count": count,
            "hypervisor_path": self._state.hypervisors,
        }
        sections: _Sections = {"DEFAULT": {"host": agent_name(number)}, "simulated": simulated}
        return self._program("compute-agent", number, sections, cell)

    def libvirt_agent(self, number: int, host: str, uri: str) -> Program:
        peers = [f"{name} {its}" for name, its in self._settings.real_hosts.items() if name != host]
        sections: _Sections = {
            "DEFAULT": {
                "host": host,
                "compute_driver": "libvirt",
                "state_path": self._state.real_host_folder(host),
            },
            # Its guests move over loopback, and there are no certificates.
            "libvirt": {
                "connection_uri": uri,
                "migration_peer": peers,
                "live_migration_tls": False,
            },
        }
        return self._program("compute-agent", number, sections)

    def _controller(self) -> _Sections:
        return {
            "database": {"connection": f"sqlite:///{self._state.data / 'ledger.sqlite'}"},
            "identity": {"key_repository": self._state.data / "keys"},
        }

    def _program(self, kind: str, number: int, own: _Sections, cell: str = DEFAULT_CELL) -> Program:
        """Write its file: what all have, then its `own`, then the operator's overlay."""
        name, is_agent = f"{kind}-{number}", kind == "compute-agent"
        host = str(own.get("DEFAULT", {}).get("host", name))
        state_path = self._state.data / host
        default = {"host": host, "state_path": state_path, "transport_url": self._transport_url}
        default |= own.get("DEFAULT", {})
        if default["state_path"] == state_path:
            state_path.mkdir(mode=0o700, exist_ok=True)
        sections: Overlay = {
            name: {key: _texts(value) for key, value in options.items()}
            for name, options in {**own, "DEFAULT": default}.items()
        }
        if is_agent:
            sections["network.default"] = {}
            sections["compute"] = {"key_file": _texts(self._state.key_file(host))}
        for section, options in self._settings.overlay.items():
            if _may_know(kind, section):
                sections.setdefault(section, {}).update(options)
        if cell != DEFAULT_CELL:
            sections["DEFAULT"]["transport_url"] = [self._cells[cell]]
        # A port that the overlay gives is for the first process of its kind.
        metrics = sections.setdefault("metrics", {})
        if number > 1 or not metrics.get(port_option(kind)):
            metrics[port_option(kind)] = ["0"]
        path = self._state.config_file(name)
        write_private(path, _render(sections), durable=False)
        # -P keeps a stray module in the working directory from being imported.
        command = [sys.executable, "-P", "-m", _MODULES[kind], "--config-file", str(path)]
        return Program(name, command, watchdog=None if is_agent else WATCHDOG_SECONDS)


def agent_name(number: int) -> str:
    return f"agent-{number}"


def write_overlay(state: StateDir, overlay: Overlay) -> Path:
    path = state.etc / "overlay.ini"
    write_private(path, _render({"network.default": {}} | overlay), durable=False)
    return path


def _texts(value: object) -> list[str]:
    return [str(each) for each in value] if isinstance(value, list) else [str(value)]


def _may_know(kind: str, section: str) -> bool:
    """These sections hold passwords."""
    if section.startswith(PREFIX):
        return kind == "conductor"
    return (kind, section) != ("compute-agent", "database")


def _render(sections: Overlay) -> str:
    lines = [_HEADER]
    for name, options in sorted(sections.items()):
        lines.append(f"[{name}]")
        lines += [f"{key} = {as_written(text)}" for key, texts in options.items() for text in texts]
        lines.append("")
    return "\n".join(lines)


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
