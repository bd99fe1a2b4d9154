"""Accepting a create: check it, charge its quota and record its servers, in one transaction."""

import re
from collections import defaultdict
from random import Random

from conductor.admission import Admission, AdmissionOptions
from conductor.orders import Order
from hostler.ledger import events, groups, quotas, servers
from hostler.ledger.session import Transaction
from hostler.model.errors import HostlerError
from hostler.model.flavors import Flavor
from hostler.model.ids import time_ordered_id
from hostler.model.quotas import Limits, Usage, allowance
from hostler.model.servers import Action, Event, Server, Spec

MAX_NAME_LENGTH = 255
MAX_HOSTNAME_LENGTH = 63
_RANDOM_ID_BITS = 42


class Intake:
    def __init__(self, options: AdmissionOptions, default_limits: Limits, random: Random) -> None:
        self._options, self._default_limits, self._random = options, default_limits, random

    def accept(self, tx: Transaction, orders: list[Order]) -> list[list[Server] | HostlerError]:
        admission = Admission(tx, orders, self._options)
        budget = _Budget(tx, orders, self._default_limits)
        answers: list[list[Server] | HostlerError] = []
        accepted: list[Server] = []
        tags: list[tuple[str, str]] = []
        for order in orders:
            try:
                spec = admission.spec_of(order)
                count = budget.charge(order, spec.flavor)
            except HostlerError as refusal:
                answers.append(refusal)
                continue
            ids = [self._new_id(tx.now, len(accepted) + index) for index in range(count)]
            new = [_server(order, spec, ids, index, tx.now) for index in range(count)]
            answers.append(new)
            accepted += new
            tags += [(server_id, tag) for server_id in ids for tag in dict.fromkeys(order.tags)]
        servers.add(tx, accepted)
        servers.add_tags(tx, tags)
        events.add(tx, map(_creation, accepted))
        quotas.add_usage(tx, budget.charged)
        return answers

    def _new_id(self, now: float, position: int) -> str:
        # The position keeps the servers of one transaction in the order of their requests.
        entropy = position << _RANDOM_ID_BITS | self._random.getrandbits(_RANDOM_ID_BITS)
        return time_ordered_id(now, entropy)


class _Budget:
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


def _server(order: Order, spec: Spec, ids: list[str], index: int, now: float) -> Server:
    suffix = f"-{index + 1}" if len(ids) > 1 else ""
    return Server(
        id=ids[index],
        project_id=order.caller.project_id,
        user_id=order.caller.user_id,
        name=order.name[: MAX_NAME_LENGTH - len(suffix)] + suffix,
        hostname=order.hostname or _hostname(order.name, suffix),
        labels=order.labels,
        spec=spec,
        group_id=order.group_id,
        reservation_id=f"r-{ids[0].replace('-', '')}",
        launch_index=index,
        min_count=order.min_count,
        created_at=now,
        request_id=order.caller.request_id,
        task_started_at=now,
        task_sent_at=now,
        updated_at=now,
    )


def _hostname(name: str, suffix: str) -> str:
    """One DNS label, as like the name as it can be."""
    label = re.sub(r"[^a-z0-9-]", "", re.sub(r"[ ._]", "-", name.lower())).lstrip("-")
    return (label[: MAX_HOSTNAME_LENGTH - len(suffix)].rstrip("-") or "server") + suffix


def _creation(server: Server) -> Event:
    return Event(
        server_id=server.id,
        request_id=server.request_id,
        started_at=server.created_at,
        action=Action.CREATE,
        user_id=server.user_id,
        project_id=server.project_id,
    )
