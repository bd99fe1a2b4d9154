"""A connection to an OVSDB server (RFC 7047).

It keeps no copy of the database, as ovsdbapp's IDL does. That one is loaded in a single step that
stops every green thread, and goes through all the ports of a switch whenever one is added.
"""

import codecs
import json
import socket
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import msgspec
from oslo_config.cfg import ConfigOpts

from hostler.conf.options.ovn import Remote
from hostler.model.errors import ConfigError, HostlerError, Unavailable
from hostler.runtime import tls
from hostler.runtime.tls import PemFile

NORTHBOUND, SOUTHBOUND = "OVN_Northbound", "OVN_Southbound"

Operation = dict[str, Any]

_CA_OPTION = "[ovn] ca_file"
_DECODER = json.JSONDecoder()


class OvnUnavailable(Unavailable):
    """As opposed to the ledger."""


class Refused(HostlerError):
    """The database has made no part of a transaction."""

    def __init__(self, error: dict[str, Any]) -> None:
        super().__init__(f"{error['error']}: {error.get('details', 'no details')}")
        self.code: str = error["error"]


class Database:
    """Where one of OVN's databases is."""

    def __init__(self, conf: ConfigOpts, name: str) -> None:
        self.name, self.timeout, self._options = name, conf.ovn.timeout, conf.ovn
        self.title = f"OVN's {name.removeprefix('OVN_').lower()} database"
        option = "nb_connection" if name == NORTHBOUND else "sb_connection"
        self.remotes: list[Remote] = list(conf.ovn[option] or ())
        if not self.remotes:
            raise ConfigError(f"[ovn] {option} is not set, and OVN needs both of its connections")
        if any(remote.method == "ssl" for remote in self.remotes):
            self._tls_context()  # so that a bad file stops the start

    def connect(self) -> "Connection":
        """To the first server that works. The next call begins with the one after it."""
        errors = []
        for _ in self.remotes[:]:
            self.remotes.append(remote := self.remotes.pop(0))
            try:
                return self.connect_to(remote)
            except OvnUnavailable as error:
                errors.append(error)
        raise OvnUnavailable(" ".join(map(str, errors)), summary=errors[0].summary)

    def connect_to(self, remote: Remote) -> "Connection":
        with self.explained(remote):
            sock = self._open(remote)
        return Connection(self, remote, sock)

    def unavailable(self, remote: Remote, cause: object) -> OvnUnavailable:
        summary = f"{self.title} cannot be reached"
        return OvnUnavailable(f"{summary} at {remote}: {cause}.", summary=summary)

    @contextmanager
    def explained(self, remote: Remote) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise self.unavailable(remote, f"it was silent for {self.timeout:g} s") from None
        except (OSError, UnicodeError, ConfigError) as error:
            cause = tls.explain(error, _CA_OPTION) or getattr(error, "strerror", None) or error
            raise self.unavailable(remote, cause) from None

    def _open(self, remote: Remote) -> socket.socket:
        if remote.method == "unix":
            sock = socket.socket(socket.AF_UNIX)
        else:
            sock = socket.create_connection((remote.place, remote.port), self.timeout)
        try:
            sock.settimeout(self.timeout)
            if remote.method == "unix":
                sock.connect(remote.place)
                return sock
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if remote.method == "tcp":
                return sock
            return self._tls_context().wrap_socket(sock, server_hostname=remote.place)
        except BaseException:
            sock.close()
            raise

    def _tls_context(self) -> ssl.SSLContext:
        """Made for each connection, so that renewed files need no restart."""
        options = self._options
        if not (options.ca_file and options.cert_file):
            raise ConfigError("[ovn] an ssl: connection needs ca_file, cert_file and key_file")
        context = tls.client_context(
            PemFile(options.ca_file, _CA_OPTION),
            PemFile(options.cert_file, "[ovn] cert_file"),
            PemFile(options.key_file, "[ovn] key_file"),
        )
        context.check_hostname = options.check_host_name
        return context


class Connection:
    """For one thread at a time. Once it has raised Unavailable, it is only good for closing."""

    def __init__(self, database: Database, remote: Remote, sock: socket.socket) -> None:
        self._database, self.remote, self._socket = database, remote, sock
        self._decoder, self._received = codecs.getincrementaldecoder("utf-8")(), ""
        self._updates: list[dict[str, Any]] = []
        try:
            self.ping()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._socket.close()

    def transact(self, operations: Sequence[Operation]) -> list[Any]:
        """The result of each. If it raises Unavailable, they may yet be made."""
        results: list[Any] = self._call("transact", self._database.name, *operations)
        for result in results:
            if result and "error" in result:
                raise Refused(result)
        return results

    def select(self, table: str, columns: Sequence[str], *where: Any) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = self.transact([select(table, columns, *where)])[0]["rows"]
        return rows

    def monitor(self, columns: dict[str, list[str]], *where: Any) -> None:
        """From now on, `updates` tells of changes to these columns of these tables."""
        requests = {
            table: [{"columns": names, "where": where, "select": {"initial": False}}]
            for table, names in columns.items()
        }
        self._call("monitor_cond", self._database.name, None, requests)

    def updates(self) -> list[dict[str, Any]]:
        """Those that came before the last reply. A transaction's own come before its reply."""
        updates, self._updates = self._updates, []
        return updates

    def ping(self) -> None:
        """A member that is cut off from its cluster answers with what it last knew."""
        name = self._database.name
        query = select("Database", ["connected"], ["name", "==", name])
        rows = self._call("transact", "_Server", query)[0]["rows"]
        if not rows:
            raise self._database.unavailable(self.remote, f"that server does not hold {name}")
        if not rows[0]["connected"]:
            raise self._database.unavailable(self.remote, "it is cut off from its cluster")

    def _call(self, method: str, *params: Any) -> Any:
        with self._database.explained(self.remote):
            self._send(id=0, method=method, params=params)
            while "method" in (message := self._receive()):
                if message["method"] == "echo":
                    self._send(id=message["id"], result=message["params"], error=None)
                elif message["method"] == "update2":
                    self._updates.append(message["params"][1])
        if message.get("error") or "result" not in message:
            raise self._database.unavailable(self.remote, f"it answered {message.get('error')}")
        return message["result"]

    def _send(self, **message: Any) -> None:
        self._socket.sendall(msgspec.json.encode(message))

    def _receive(self) -> dict[str, Any]:
        """Nothing marks the end of a message, so parsing is tried whenever one may have ended."""
        while True:
            if self._received.endswith("}"):
                with suppress(json.JSONDecodeError):
                    message, end = _DECODER.raw_decode(self._received)
                    self._received = self._received[end:]
                    return dict(message)
            if not (data := self._socket.recv(1 << 20)):
                raise ConnectionError("it closed the connection")
            self._received += self._decoder.decode(data)
            if self._received[:1] not in ("", "{"):
                raise ConnectionError("it does not speak OVSDB")


def select(table: str, columns: Sequence[str], *where: Any) -> Operation:
    return {"op": "select", "table": table, "where": where, "columns": columns}


def has_uuid(uuid: str) -> list[Any]:
    """The only condition for which the server does not go through the whole table."""
    return ["_uuid", "==", ["uuid", uuid]]


def members(value: Any) -> list[Any]:
    """Of a set as the server sends it, which may be a lone atom. A reference becomes its UUID."""
    atoms = value[1] if isinstance(value, list) and value[0] == "set" else [value]
    return [atom[1] if isinstance(atom, list) else atom for atom in atoms]
