"""The rows of each resource. Writing one keeps its project's usage and the change log in step."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any, Generic, TypeVar

import sqlalchemy as sa
from msgspec.structs import asdict

from hostler.ledger.engine import bulk
from hostler.ledger.records import Records, among, execute_for, rows_for
from hostler.ledger.schema import networking as schema
from hostler.ledger.schema.networking import networking_usage
from hostler.ledger.session import Reader, Transaction
from hostler.model.networking.networks import Network, RbacPolicy
from hostler.model.networking.ports import Port
from hostler.model.networking.resources import Resource
from hostler.model.networking.routers import FloatingIp, Router
from hostler.model.networking.security_groups import SecurityGroup, SecurityGroupRule
from hostler.model.networking.subnets import Subnet, SubnetPool

R = TypeVar("R", bound=Resource)

_USAGE = sa.select(networking_usage).where(among(networking_usage.c.project_id))
_ADD_USAGE = (
    networking_usage.update()
    .filter_by(project_id=sa.bindparam("project"), kind=sa.bindparam("of"))
    .values(amount=networking_usage.c.amount + sa.bindparam("more"))
)


class Resources(Generic[R]):
    def __init__(self, table: sa.Table, value: type[R]) -> None:
        self.table, self.value, self.kind = table, value, value.kind
        self.records = Records(table, value)
        self._delete = table.delete().where(among(table.c.id))
        self._having = {
            column.name: self.records.select.where(among(column)).order_by(table.c.id)
            for column in table.c
        }

    def get(self, db: Reader, id_: str) -> R | None:
        return self.get_many(db, [id_]).get(id_)

    def get_existing(self, db: Reader, id_: str) -> R:
        """One that another row names."""
        return self.get_many(db, [id_])[id_]

    def get_many(self, db: Reader, ids: Collection[str]) -> dict[str, R]:
        return self.records.get_many(db, ids)

    def having(self, db: Reader, column: str, values: Collection[str]) -> list[R]:
        """Those with any of these values in that column. Those with one value come oldest first."""
        return self.records.values(rows_for(db, self._having[column], values))

    def add(self, tx: Transaction, new: Collection[R]) -> None:
        self.records.insert(tx, new)
        self._count(tx, new, 1)
        self._touch(tx, new)

    def save(self, tx: Transaction, changed: Collection[R]) -> None:
        bulk.update(tx, self.table, "id", [asdict(each) for each in changed])
        self._touch(tx, changed)

    def delete(self, tx: Transaction, stored: Collection[R]) -> None:
        """They are as this transaction has read them."""
        execute_for(tx, self._delete, [each.id for each in stored])
        self._count(tx, stored, -1)
        self._touch(tx, stored)

    def _touch(self, tx: Transaction, some: Iterable[R]) -> None:
        tx.touch_networking(self.kind, (each.id for each in some))

    def _count(self, tx: Transaction, some: Iterable[R], sign: int) -> None:
        for project_id, count in Counter(each.project_id for each in some).items():
            more = {"project": project_id, "of": self.kind, "more": sign * count}
            if not tx.execute(_ADD_USAGE, more).rowcount:
                row = {"project_id": project_id, "kind": self.kind, "amount": sign * count}
                tx.execute(networking_usage.insert(), row)


def usage(db: Reader, project_ids: Collection[str]) -> Mapping[tuple[str, str], int]:
    """By a project's id and a kind of resource. What is not there reads as 0."""
    return Counter({(row[0], row[1]): row[2] for row in rows_for(db, _USAGE, project_ids)})


networks = Resources(schema.networks, Network)
rbac_policies = Resources(schema.rbac_policies, RbacPolicy)
subnets = Resources(schema.subnets, Subnet)
subnet_pools = Resources(schema.subnet_pools, SubnetPool)
ports = Resources(schema.ports, Port)  # write them through `hostler.ledger.networking.ports`
security_groups = Resources(schema.security_groups, SecurityGroup)
security_group_rules = Resources(schema.security_group_rules, SecurityGroupRule)
routers = Resources(schema.routers, Router)
floating_ips = Resources(schema.floating_ips, FloatingIp)

ALL: tuple[Resources[Any], ...] = (
    *(networks, rbac_policies, subnets, subnet_pools, ports),
    *(security_groups, security_group_rules, routers, floating_ips),
)
