"""Standbys, clusters, and what stands in front of them."""

import selectors
import socket
import threading
from contextlib import closing, suppress
from pathlib import Path

from tests.support import services
from tests.support.private_servers.base import HOST, PrivateServer, find_program, listens
from tests.support.private_servers.databases import PrivateMariaDB, PrivatePostgreSQL
from tests.support.waiting import until


class PostgreSQLStandby(PrivatePostgreSQL):
    def __init__(self, primary):
        super().__init__()
        self._primary = primary

    def catch_up(self):
        [(written,)] = self._primary.execute("SELECT pg_current_wal_insert_lsn()")
        self._primary.execute("SELECT pg_switch_wal()")  # which sends what is yet to be flushed
        replayed = f"SELECT pg_last_wal_replay_lsn() >= '{written}'"
        until(lambda: self.execute(replayed) == [(True,)], "the standby to catch up")

    def cut_off(self):
        """It gets no later commit."""
        self.catch_up()
        self.execute("ALTER SYSTEM SET primary_conninfo = ''")
        self.execute("SELECT pg_reload_conf()")
        until(lambda: not self.execute("SELECT pid FROM pg_stat_wal_receiver"), "the stream to end")

    def promote(self):
        assert self.execute("SELECT pg_promote()") == [(True,)]

    def _make_data(self, data):
        source = (f"-h{HOST}", f"-p{self._primary.port}", "-Uhostler")
        self._run(self._bin / "pg_basebackup", *source, "-R", "-N", "-cfast", "-D", data)

    def _furnish(self):
        """It has the primary's database."""


class PgBouncer(PrivateServer):
    """In transaction mode. It gives out its server connections in turn."""

    account = "nobody"

    def __init__(self, server):
        super().__init__()
        self._server = server

    def _prepare(self):
        self.url = f"postgresql://hostler@{HOST}:{self.port}/hostler"
        (self.folder / "pgbouncer.ini").write_text(
            f"[databases]\nhostler = host={HOST} port={self._server.port} user=hostler\n"
            f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\n"
        )
        return [find_program("pgbouncer"), self.folder / "pgbouncer.ini"]

    def _is_ready(self):
        return listens(self.port)


class ReplicatingMariaDB(PrivateMariaDB):
    def _flags(self):
        return ["--log-bin=binlog", "--relay-log=relay", f"--server-id={self.port}"]

    def follow(self, primary):
        """Call it before the primary is written to."""
        file, position, *_ = primary.execute("SHOW MASTER STATUS")[0]
        self.execute(
            f"CHANGE MASTER TO MASTER_HOST = '{HOST}', MASTER_PORT = {primary.port}, "
            f"MASTER_USER = 'admin', MASTER_LOG_FILE = '{file}', MASTER_LOG_POS = {position}"
        )
        self.execute("START SLAVE")
        self.execute("SET GLOBAL read_only = ON")

    def take_over_from(self, primary):
        """The old primary runs on, and keeps its connections."""
        primary.execute("SET GLOBAL read_only = ON")
        file, position, *_ = primary.execute("SHOW MASTER STATUS")[0]
        assert self.execute(f"SELECT MASTER_POS_WAIT('{file}', {position}, 60)")[0][0] >= 0
        self.execute("STOP SLAVE")
        self.execute("SET GLOBAL read_only = OFF")


class GaleraNode(PrivateMariaDB):
    """The first begins a cluster, and any other joins the one that it is given."""

    def __init__(self, first=None):
        super().__init__()
        self._first = first

    def _flags(self):
        library = next(Path("/usr/lib").glob("galera*/libgalera_smm.so"), None)
        services.require(library is not None, "galera-4 is not installed")
        find_program("rsync")
        self.group_port, state_port, gap_port = (self._reserve_port() for _ in range(3))
        options = (
            f"gmcast.listen_addr=tcp://{HOST}:{self.group_port};gcache.size=8M;"
            f"ist.recv_addr={HOST}:{gap_port};pc.weight={1 if self._first is None else 2}"
        )
        seed = f"{HOST}:{self._first.group_port}" if self._first else ""
        return [
            *("--wsrep-on", f"--wsrep-provider={library}", "--binlog-format=ROW"),
            f"--wsrep-cluster-address=gcomm://{seed}",
            f"--wsrep-provider-options={options}",
            f"--wsrep-node-address={HOST}:{self.group_port}",
            f"--wsrep-node-incoming-address={HOST}:{self.port}",
            f"--wsrep-sst-receive-address={HOST}:{state_port}",
            "--innodb-autoinc-lock-mode=2",
        ]

    def _furnish(self):
        state = "SHOW STATUS LIKE 'wsrep_local_state_comment'"
        until(lambda: self.execute(state)[0][1] == "Synced", "the node to join")


class Forwarder:
    """One address for a server. Like a floating address, `to` changes only new connections."""

    def __init__(self, port):
        self.to = port
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def close(self):
        self._stopping.set()
        self._thread.join()

    def _serve(self):
        with closing(selectors.DefaultSelector()) as ends:
            ends.register(self._listener, selectors.EVENT_READ)
            while not self._stopping.is_set():
                for key, _ in ends.select(0.1):
                    if key.fileobj is self._listener:
                        near, far = (
                            key.fileobj.accept()[0],
                            socket.create_connection((HOST, self.to)),
                        )
                        ends.register(near, selectors.EVENT_READ, far)
                        ends.register(far, selectors.EVENT_READ, near)
                    elif key.fileobj.fileno() >= 0 and not _pass_on(key.fileobj, key.data):
                        for end in (key.fileobj, key.data):
                            ends.unregister(end)
                            end.close()
            for key in list(ends.get_map().values()):
                key.fileobj.close()


def _pass_on(source, target):
    with suppress(OSError):
        target.sendall(data := source.recv(65536))
        return bool(data)
    return False
