"""Databases and brokers of a test's own, on loopback, which it may kill, freeze and start again.

    with PrivatePostgreSQL() as server:
        use(server.url)
        server.freeze(); server.thaw()
        server.stop(); server.start()  # as after a crash, with the same port and data

Given an `authority`, a server speaks only TLS, is certified as 127.0.0.1 and not as localhost, and
demands a client certificate.
"""

from tests.support.private_servers.brokers import (
    PrivateRabbitMQ,
    PrivateRabbitMQ4,
    PrivateRedis,
    PrivateSentinel,
)
from tests.support.private_servers.databases import PrivateMariaDB, PrivatePostgreSQL

__all__ = [
    "PrivateMariaDB",
    "PrivatePostgreSQL",
    "PrivateRabbitMQ",
    "PrivateRabbitMQ4",
    "PrivateRedis",
    "PrivateSentinel",
]
