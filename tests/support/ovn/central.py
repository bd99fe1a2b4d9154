"""OVN's central servers: the northbound and southbound databases, and northd between them."""

import signal
import socket
from contextlib import ExitStack

from tests.support.ovn.daemons import Daemons
from tests.support.private_servers.base import HOST, find_program
from tests.support.waiting import PATIENCE

PARTS = ("nb", "sb", "northd")


class Central:
    """`nb_connection` and `sb_connection` are unix sockets.

    Given an `authority`, they are TLS on loopback instead: the servers are certified as 127.0.0.1
    and demand a client certificate. `sockets` always has the unix sockets.
    """

    def __init__(self, authority=None):
        self.authority = authority

    def __enter__(self):
        find_program("ovn-northd")
        with ExitStack() as held:
            self.daemons = Daemons(held)
            self.sockets = {db: f"unix:{self.daemons.folder}/{db}.sock" for db in ("nb", "sb")}
            self._options = {db: [] for db in self.sockets}
            self.nb_connection, self.sb_connection = (
                self._offer_tls(db, held) if self.authority else unix
                for db, unix in self.sockets.items()
            )
            self.start()
            self._held = held.pop_all()
        return self

    def __exit__(self, *_):
        self._held.close()

    @property
    def options(self):
        """A conductor's [ovn] section, but for its key and certificates."""
        return {"nb_connection": self.nb_connection, "sb_connection": self.sb_connection}

    def start(self):
        """Start whatever is stopped, with the data that it had."""
        for db in self.sockets:
            if db not in self.daemons.processes:
                self.daemons.start_database(db, f"ovn/ovn-{db}", *self._options[db])
        if "northd" not in self.daemons.processes:
            remotes = (f"--ovn{db}-db={remote}" for db, remote in self.sockets.items())
            self.daemons.start("northd", "ovn-northd", *remotes)

    def stop(self, *parts):
        """Kill those of `PARTS` that are named, or all."""
        self.daemons.kill(*parts)

    def freeze(self, *parts):
        self.daemons.signal(signal.SIGSTOP, *parts)

    def thaw(self, *parts):
        self.daemons.signal(signal.SIGCONT, *parts)

    def empty_northbound(self):
        """Lose its file. If it was running, it starts again with a new one."""
        running = "nb" in self.daemons.processes
        if running:
            self.stop("nb")
        (self.daemons.folder / "nb.db").unlink()
        if running:
            self.start()

    def add_gateway(self, name, physical_network):
        """A chassis that offers to be one, with no host behind it."""
        self.sbctl("chassis-add", name, "geneve", f"192.0.2.{sum(name.encode()) % 250 + 1}")
        offer = "other_config:ovn-cms-options=enable-chassis-as-gw"
        mapping = f'other_config:ovn-bridge-mappings="{physical_network}:br-ex"'
        self.sbctl("set", "chassis", name, offer, mapping)

    def nbctl(self, *words):
        return self._ctl("nb", *words)

    def sbctl(self, *words):
        return self._ctl("sb", *words)

    def _ctl(self, db, *words):
        options = f"--db={self.sockets[db]}", f"--timeout={PATIENCE:.0f}"
        return self.daemons.run(f"ovn-{db}ctl", *options, *words)

    def _offer_tls(self, db, held):
        """The port stays bound, so that nobody is given it while the server is down."""
        holder = held.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((HOST, 0))
        port = holder.getsockname()[1]
        cert, key = self.authority.issue(HOST)
        self._options[db] = [
            f"--remote=pssl:{port}:{HOST}",
            f"--private-key={key}",
            f"--certificate={cert}",
            f"--ca-cert={self.authority.file}",
        ]
        return f"ssl:{HOST}:{port}"
