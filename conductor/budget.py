"""Charging a batch of orders to their quotas."""

from collections import defaultdict

from conductor.orders import Order
from hostler.ledger import groups, quotas
from hostler.ledger.session import Transaction
from hostler.model.flavors import Flavor
from hostler.model.quotas import Limits, Usage, allowance


class Budget:
    """The quotas that bear on a batch of orders, and what the batch has used so far."""

    def __init__(self, tx: Transaction, orders: list[Order], default_limits: Limits) -> None:
        projects = {order.caller.project_id for order in orders}
        members = groups.members(tx, {order.group_id for order in orders if order.group_id})
        self._members = {group_id: len(ids) for group_id, ids in members.items()}
        self._limits = quotas.limits(tx, projects, default_limits)
        self._usage = quotas.usage(tx, projects)
        self.charged: defaultdict[str, Usage] = defaultdict(Usage)

    def charge(self, order: Order, flavor: Flavor) -> int:
        """For as many servers as the quotas allow. It says how many those are."""
        project_id, count = order.caller.project_id, self._count(order, flavor)
        if order.group_id:
            self._members[order.group_id] += count
        self._usage[project_id] = self._usage[project_id].plus(flavor, count)
        self.charged[project_id] = self.charged[project_id].plus(flavor, count)
        return count

    def _count(self, order: Order, flavor: Flavor) -> int:
        project_id = order.caller.project_id
        limits, usage = self._limits[project_id], self._usage[project_id]
        needs = [
            ("instances", usage.instances, 1),
            ("cores", usage.cores, flavor.vcpus),
            ("ram", usage.ram, flavor.memory_mb),
        ]
        if order.group_id:
            needs.append(("server_group_members", self._members[order.group_id], 1))
        items = len(order.labels.metadata)
        allowance(limits, "metadata_items", used=0, each=1, least=items, most=items)
        return min(
            allowance(limits, name, used, each, order.min_count, order.max_count)
            for name, used, each in needs
        )
