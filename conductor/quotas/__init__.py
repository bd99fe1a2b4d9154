"""The quotas that apply where no admin has set others."""

from oslo_config.cfg import ConfigOpts

from conductor.servers.validate import CreateRequest
from hostler.ledger import quotas, server_groups
from hostler.ledger.session import Transaction
from hostler.model.allocations import MILLI
from hostler.model.errors import Forbidden
from hostler.model.flavors import Flavor
from hostler.model.quotas import UNLIMITED, Limits, Usage, allowance


def default_limits(conf: ConfigOpts) -> Limits:
    return dict(conf.quota)


class QuotaCharges:
    """The quotas that bear on a batch of orders, and what the batch has used so far."""

    def __init__(
        self, tx: Transaction, orders: list[CreateRequest], default_limits: Limits
    ) -> None:
        owners = {_owner(order) for order in orders}
        members = server_groups.members(tx, {order.group_id for order in orders if order.group_id})
        self._members = {group_id: len(ids) for group_id, ids in members.items()}
        self._limits, self._user_limits = quotas.project_and_user_limits(tx, owners, default_limits)
        self._usage = quotas.usage(tx, self._limits)
        self._user_usage = {
            owner: quotas.user_usage(tx, *owner) for owner in owners if self._user_limits[owner]
        }

    def limits_of(self, project_id: str) -> Limits:
        return self._limits[project_id]

    def usage_of(self, project_id: str) -> Usage:
        return self._usage[project_id]

    def charge(self, order: CreateRequest, flavor: Flavor) -> int:
        """For as many servers as the quotas allow. It says how many those are."""
        project_id, owner = order.caller.project_id, _owner(order)
        count = self._count(order, flavor, self._limits[project_id], self._usage[project_id])
        if (used := self._user_usage.get(owner)) is not None:
            count = min(count, self._count(order, flavor, self._user_limits[owner], used, True))
            self._user_usage[owner] = used.plus(flavor, count)
        if order.group_id:
            self._members[order.group_id] += count
        self._usage[project_id] = self._usage[project_id].plus(flavor, count)
        return count

    def _count(
        self,
        order: CreateRequest,
        flavor: Flavor,
        limits: Limits,
        usage: Usage,
        by_user: bool = False,
    ) -> int:
        needs = [(name, getattr(usage, name), each) for name, each in Usage.of(flavor).items()]
        if order.group_id:
            needs.append(("server_group_members", self._members[order.group_id], 1))
        claims_more = flavor.amounts.cpu_milli > flavor.vcpus * MILLI
        if claims_more and limits.get("cores", UNLIMITED) != UNLIMITED:
            raise Forbidden(
                "The quota cores counts vCPUs, so under it a server may claim no more CPUs than "
                "it has vCPUs. Give it more vCPUs, or claim less."
            )
        items = len(order.labels.metadata)
        allowance(limits, "metadata_items", 0, 1, items, items, by_user)
        return min(
            allowance(limits, name, used, each, order.min_count, order.max_count, by_user)
            for name, used, each in needs
        )


def _owner(order: CreateRequest) -> quotas.Owner:
    return order.caller.project_id, order.caller.user_id
