"""Keeping a Galera cluster to one writing node.

A row lock holds on one node only, so writers on two nodes would not take turns. The counter's row
therefore names the node that writes. Each transaction also changes that row, so that of two which
overlap as the role passes to another node, the cluster commits only one.
"""

from typing import Any

import sqlalchemy as sa

from hostler.ledger.schema import counter
from hostler.ledger.session import Transaction
from hostler.model.errors import Unavailable

# Another node may write once this one has left the cluster, or has not written for this long.
HANDOVER_SECONDS = 15.0

_NODE = "galera_node"  # in a connection's `info`
_WRITER = sa.select(counter.c.writer_node, counter.c.written_at).with_for_update()
_RECORD = counter.update().values(writer_node=sa.bindparam("node"), written_at=sa.bindparam("now"))
_MEMBERS = "SHOW STATUS LIKE 'wsrep_incoming_addresses'"


def set_up(cursor: Any, info: dict[str, Any]) -> None:
    """Note which node a new connection leads to, if its server is one."""
    cursor.execute("SHOW GLOBAL VARIABLES LIKE 'wsrep_on'")
    if cursor.fetchone() != ("wsrep_on", "ON"):
        return
    cursor.execute("SET SESSION wsrep_sync_wait = 1")  # a read sees every earlier commit
    cursor.execute("SELECT @@wsrep_node_name, @@port")
    name, port = cursor.fetchone()
    cursor.execute("SHOW STATUS LIKE 'wsrep%'")
    status = dict(cursor.fetchall())
    members = dict(enumerate(status["wsrep_incoming_addresses"].split(",")))
    address = members.get(int(status["wsrep_local_index"]), "")
    info[_NODE] = f"{name[:100]}:{port} at {address[:140]}"


def is_node(connection: sa.Connection) -> bool:
    return _NODE in connection.info


def claim_writing(tx: Transaction) -> None:
    """Raises if another node has the role."""
    node = tx.connection.info.get(_NODE)
    if node is None:
        return
    writer, written_at = tx.execute(_WRITER).one()
    if writer not in (None, node) and tx.now - written_at < HANDOVER_SECONDS:
        members = tx.connection.exec_driver_sql(_MEMBERS).one()[1].split(",")
        if writer.rpartition(" at ")[2] in members:
            tx.connection.invalidate()  # a load balancer may send the next one to the right node
            raise Unavailable(
                f"[database] connection leads to the Galera node {node}, while the node {writer} "
                "writes the ledger. Use one writing node: give every conductor and scheduler one "
                "address, and have its proxy keep the other nodes as backups.",
                transient=False,
                summary="Galera has two writing nodes; use one writing node",
            )
    tx.execute(_RECORD, {"node": node, "now": tx.now})
