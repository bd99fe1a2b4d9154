"""Poolers, lists of hosts, standbys and clusters, each on private servers."""

import socket
from contextlib import ExitStack, closing

import pytest

from hostler.ledger import flavors, hosts
from hostler.ledger.backup import holds
from hostler.ledger.engine import mariadb, open_database
from hostler.ledger.ledger import Ledger
from hostler.ledger.migrations import migrate
from hostler.model.errors import ConfigError, Unavailable
from hostler.model.recovery import Recovery
from hostler.runtime import health
from tests.support import values
from tests.support.private_servers import PrivatePostgreSQL
from tests.support.private_servers.failover import (
    Forwarder,
    GaleraNode,
    PgBouncer,
    PostgreSQLStandby,
    ReplicatingMariaDB,
)
from tests.support.waiting import until

pytestmark = pytest.mark.xdist_group("ledger-failover")


@pytest.fixture(scope="module")
def postgresql():
    with PrivatePostgreSQL() as server:
        migrate.upgrade(server.url)
        yield server


@pytest.fixture
def silent_port():
    """It takes connections, and says nothing."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener


def add(ledger, name):
    ledger.write(lambda tx: flavors.add(tx, values.flavor(id=name, name=name)))


def has(ledger, name):
    with ledger.read() as db:
        return name in flavors.get_many(db, [name])


def shown(begin, setting):
    with begin() as connection:
        return connection.exec_driver_sql(f"SHOW {setting}").scalar()


def test_pgbouncer_gets_settings_with_each_transaction_and_keeps_none(postgresql):
    with PgBouncer(postgresql) as pooler, ExitStack() as held:
        migrate.upgrade(pooler.url)
        first, second = (held.enter_context(closing(Ledger(pooler.url))) for _ in range(2))
        with first.snapshot(), second.snapshot():
            pass  # so that there are two sessions to take turns
        for number in range(12):  # psycopg prepares a statement at its sixth use
            add(first if number % 3 else second, f"pooled-{number}")
            assert has(first, f"pooled-{number}")
        for begin in (first.database.writing, first.database.snapshot) * 2:
            assert shown(begin, "idle_in_transaction_session_timeout") == "10s"
            assert shown(begin, "lock_timeout") == "30s"
        assert {shown(first.database.connect, "lock_timeout") for _ in range(4)} == {"0"}
        first.database.check_space()


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://hostler@127.0.0.1:{0},127.0.0.1:{1}/hostler?connect_timeout=2",
        "postgresql://hostler@/hostler?host=127.0.0.1,127.0.0.1&port={0},{1}&connect_timeout=2",
    ],
)
def test_a_list_of_hosts_waits_for_a_silent_one_only_once(postgresql, silent_port, form):
    url = form.format(silent_port.getsockname()[1], postgresql.port)
    with closing(open_database(url)) as database, database.connect(), database.connect():
        silent_port.setblocking(False)
        silent_port.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent_port.accept()


def test_settings_in_the_url_outrank_the_usual_ones(postgresql):
    url = f"{postgresql.url}?options=-c%20lock_timeout%3D7s&application_name=mine"
    with closing(open_database(url)) as database:
        assert shown(database.writing, "lock_timeout") == "7s"
        assert shown(database.writing, "application_name") == "mine"


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
def test_connect_timeout_reaches_the_driver(scheme, monkeypatch):
    class Dialled(Exception):
        pass

    def connect(*_, **options):
        raise Dialled(int(options["connect_timeout"]), options.get("read_timeout", 42))

    with closing(open_database(f"{scheme}://hostler@127.0.0.1/x?connect_timeout=42")) as database:
        monkeypatch.setattr(database.engine.dialect, "connect", connect)
        with pytest.raises(Dialled, match=r"\(42, 42\)"), database.connect():
            pass


@pytest.mark.parametrize(
    ("url", "problem"),
    [
        ("postgresql://u:secret@a:1,b:x/d", "HOST:PORT,HOST:PORT"),
        ("postgresql://u:secret@a,b/d?port=1", "leave out the parameters host and port"),
        ("postgresql://u:secret@/d?host=a,b,c&port=1,2", "hosts and ports"),
        ("postgresql://u:secret@a/d?connect_timeout=soon", "connect_timeout must be a whole"),
        ("postgresql://u:secret@a/d?client_encoding=latin1", "client_encoding must be UTF-8"),
        ("postgresql://u:secret@a/d?keepalives=1&keepalives=0", "keepalives is given twice"),
        ("mysql://u:secret@a,b/d", "only PostgreSQL takes a list"),
        ("mysql://u:secret@a/d?connect_timeout=0", "connect_timeout must be a whole"),
        ("mysql://u:secret@a/d?charset=latin1", "charset must be UTF-8"),
        ("mysql://u:secret@a/d?sql_mode=ANSI", "no such parameter as sql_mode"),
        ("sqlite:////no/ledger.db?mode=ro", "no such parameter as mode"),
    ],
)
def test_what_a_url_asks_in_vain_is_refused_by_name(url, problem):
    with pytest.raises(ConfigError, match=problem) as refusal:
        open_database(url)
    assert "secret" not in str(refusal.value)


def test_a_service_waits_while_postgresql_has_no_free_connection(postgresql, monkeypatch):
    import psycopg

    postgresql.execute("CREATE ROLE plain LOGIN")
    url, clients = postgresql.url.replace("//hostler@", "//plain@"), []
    with pytest.raises(psycopg.OperationalError, match="slots are reserved"):
        while True:
            clients.append(psycopg.connect(url))

    def attempt():
        try:
            return shown(database.connect, "server_encoding")
        except Unavailable as error:
            causes.append(error.summary)
            while clients:
                clients.pop().close()
            raise

    causes = []
    monkeypatch.setattr(health, "_PAUSE_SECONDS", 0.01)
    with closing(open_database(url)) as database:
        assert health.wait_for_service(attempt) == "UTF8"
    assert set(causes) == {"it has no free connection"}


def test_a_list_of_hosts_follows_a_promotion_and_notices_what_was_lost():
    with PrivatePostgreSQL() as primary, PostgreSQLStandby(primary) as standby:
        url = f"postgresql://hostler@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/hostler"
        migrate.upgrade(url)
        with closing(Ledger(url)) as ledger:
            ledger.write(lambda tx: hosts.report(tx, {"a": ("a", values.inventory())}))
            standby.cut_off()
            ledger.write(lambda tx: hosts.set_disabled(tx, "a", True))
            primary.stop()
            with pytest.raises(Unavailable) as outage:
                add(ledger, "early")
            assert outage.value.transient
            standby.promote()
            add(ledger, "late")
            assert ledger.recovery is Recovery.REWOUND
            assert ledger.write(lambda tx: holds.is_on_hold(tx, "a"))


@pytest.mark.parametrize("user", ["hostler", "admin"])
def test_writes_follow_mariadbs_primary(mariadb_pair, user):
    old, new = mariadb_pair
    with closing(Forwarder(old.port)) as address, ExitStack() as held:
        url = f"mysql://{user}@127.0.0.1:{address.port}/hostler"
        ledger = held.enter_context(closing(Ledger(url)))
        held.callback(new.execute, "START SLAVE")
        held.callback(old.execute, "SET GLOBAL read_only = OFF")
        with ledger.read(), ledger.read():
            add(ledger, f"before-{user}")
        new.take_over_from(old)
        with pytest.raises(Unavailable, match="read-only"):
            add(ledger, "refused")
        with ledger.read(), ledger.read():  # connections to the old one, which serves reads
            address.to = new.port
        add(ledger, f"after-{user}")
        with ledger.read():
            assert has(ledger, f"before-{user}")
            assert has(ledger, f"after-{user}")
    assert old.execute("SELECT id FROM hostler.flavors WHERE id LIKE 'after%'") == []


@pytest.fixture(scope="module")
def mariadb_pair():
    with ReplicatingMariaDB() as primary, ReplicatingMariaDB() as replica:
        replica.follow(primary)
        migrate.upgrade(primary.url)
        yield primary, replica


def test_mariadb_is_waited_for_by_its_error_numbers(mariadb_pair):
    server, _ = mariadb_pair
    server.execute("CREATE USER few@'127.0.0.1' WITH MAX_USER_CONNECTIONS 1")
    url = f"mysql://few@127.0.0.1:{server.port}/"
    with (
        closing(open_database(url)) as database,
        database.connect(),
        pytest.raises(Unavailable) as busy,
        database.connect(),
    ):
        pass
    with closing(Ledger(url + "timeout")) as ledger, pytest.raises(Unavailable) as refused:
        has(ledger, "any")
    assert (busy.value.transient, refused.value.transient) == (True, False)


@pytest.mark.slow
def test_galera_has_one_writing_node_at_a_time():
    with GaleraNode() as one, GaleraNode(one) as two, ExitStack() as held:
        migrate.upgrade(one.url)
        first, second = (held.enter_context(closing(Ledger(node.url))) for node in (one, two))
        now = first.clock()
        first.clock = second.clock = lambda: now
        add(first, "a")
        with pytest.raises(Unavailable, match="Use one writing node") as refusal:
            add(second, "b")
        assert not refusal.value.transient
        add(first, "c")
        assert (has(second, "b"), has(second, "c")) == (False, True)

        # The role passes while a transaction is open on the old node, which must not commit.
        with pytest.raises(Unavailable), first.transaction() as tx:
            flavors.add(tx, values.flavor(id="overlap", name="overlap"))
            now += mariadb.HANDOVER_SECONDS
            add(second, "d")
        assert not has(second, "overlap")

        now += mariadb.HANDOVER_SECONDS
        add(first, "e")
        one.stop()  # so the other need not wait, although the clock stands still
        size = "SHOW STATUS LIKE 'wsrep_cluster_size'"
        until(lambda: two.execute(size)[0][1] == "1", "the cluster to miss its node")
        add(second, "f")
        assert has(second, "e")
