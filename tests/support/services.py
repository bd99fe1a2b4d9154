"""Private corners of the database and broker servers that this machine runs.

Each context manager yields a URL and cleans up after itself. `HOSTLER_TEST_POSTGRESQL`,
`HOSTLER_TEST_MARIADB`, `HOSTLER_TEST_REDIS` and `HOSTLER_TEST_RABBITMQ` hold the URLs of other
servers.
"""

import atexit
import functools
import os
import shutil
import socket
import subprocess
import uuid
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import pytest

DEFAULT_SERVERS = {
    "POSTGRESQL": ("postgresql+psycopg://postgres@127.0.0.1:5432/postgres", 5432),
    "MARIADB": ("mysql+pymysql://root@127.0.0.1:3306/", 3306),
    "REDIS": ("redis://127.0.0.1:6379/0", 6379),
    "RABBITMQ": ("rabbit://guest:guest@127.0.0.1:5672/", 5672),
}


def require(available, reason):
    """Skip the test if something it needs is missing. In CI nothing may be missing."""
    if available:
        return
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@contextmanager
def postgresql_database():
    server, name = _server("POSTGRESQL"), _private_name()
    _execute(server, f"CREATE DATABASE {name}")
    try:
        yield server._replace(path=f"/{name}").geturl()
    finally:
        _execute(server, f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def mariadb_database():
    server, name = _server("MARIADB"), _private_name()
    _execute(server, f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
    try:
        yield server._replace(path=f"/{name}").geturl()
    finally:
        with _connection(server) as connection:
            # A transaction left open would hold up the drop for ever.
            clients = f"SELECT id FROM information_schema.processlist WHERE db = '{name}'"
            for (client,) in connection.exec_driver_sql(clients).all():
                connection.exec_driver_sql(
                    "BEGIN NOT ATOMIC DECLARE CONTINUE HANDLER FOR 1094 BEGIN END; "
                    f"KILL {client}; END"
                )
            connection.exec_driver_sql(f"DROP DATABASE {name}")


@contextmanager
def redis_url():
    import redis

    server, prefix = _server("REDIS"), _private_name()
    try:
        yield server._replace(query=f"prefix={prefix}").geturl()
    finally:
        with closing(redis.Redis.from_url(server.geturl())) as client:
            if keys := list(client.scan_iter(f"{prefix}*", count=1000)):
                client.delete(*keys)


@contextmanager
def rabbitmq_url():
    """Tests are kept apart by a prefix. Their queues go with the test run's virtual host."""
    server = _server("RABBITMQ")
    if "HOSTLER_TEST_RABBITMQ" not in os.environ:
        virtual_host = _rabbitmq_virtual_host()
        require(virtual_host is not None, "rabbitmqctl cannot add a virtual host")
        server = server._replace(path=f"/{virtual_host}")
    yield server._replace(query=f"prefix={_private_name()}").geturl()


@functools.cache
def _rabbitmq_virtual_host():
    """One for the whole run, since rabbitmqctl takes seconds to start."""
    name = _private_name()
    created = _rabbitmqctl(
        "eval",
        f'ok = rabbit_vhost:add(<<"{name}">>, <<"tests">>), '
        f'rabbit_auth_backend_internal:set_permissions(<<"guest">>, <<"{name}">>, '
        '<<".*">>, <<".*">>, <<".*">>, <<"tests">>).',
    )
    if not created:
        return None
    atexit.register(_rabbitmqctl, "delete_vhost", name)
    return name


def _rabbitmqctl(*arguments):
    program = shutil.which("rabbitmqctl") or shutil.which("rabbitmqctl", path="/usr/sbin")
    if program is None:
        return False
    return subprocess.run([program, *arguments], capture_output=True, cwd="/").returncode == 0


def _private_name():
    return f"hostler_test_{uuid.uuid4().hex[:12]}"


def _server(kind):
    default_url, default_port = DEFAULT_SERVERS[kind]
    server = urlsplit(os.environ.get(f"HOSTLER_TEST_{kind}", default_url))
    host, port = server.hostname, server.port or default_port
    require(_listens(host, port), f"no server at {host}:{port}; see HOSTLER_TEST_{kind}")
    return server


def _listens(host, port):
    try:
        socket.create_connection((host, port), timeout=2).close()
    except OSError:
        return False
    return True


def _connection(server):
    import sqlalchemy

    return sqlalchemy.create_engine(
        server.geturl(), isolation_level="AUTOCOMMIT", poolclass=sqlalchemy.NullPool
    ).connect()


def _execute(server, statement):
    with _connection(server) as connection:
        connection.exec_driver_sql(statement)
