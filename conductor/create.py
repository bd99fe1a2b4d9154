"""Accepting a create: check it, charge its quota and record its servers, in one transaction."""

import re
from random import Random

from conductor.admission import Admission, AdmissionOptions
from conductor.budget import Budget
from conductor.orders import Order
from hostler.ledger import events, quotas, servers
from hostler.ledger.session import Transaction
from hostler.model.errors import HostlerError
from hostler.model.ids import time_ordered_id
from hostler.model.quotas import Limits
from hostler.model.servers import Action, Event, Server, Spec

MAX_NAME_LENGTH = 255
MAX_HOSTNAME_LENGTH = 63
_RANDOM_ID_BITS = 42


class Intake:
    def __init__(self, options: AdmissionOptions, default_limits: Limits, random: Random) -> None:
        self._options, self._default_limits, self._random = options, default_limits, random

    def accept(self, tx: Transaction, orders: list[Order]) -> list[list[Server] | HostlerError]:
        admission = Admission(tx, orders, self._options)
        budget = Budget(tx, orders, self._default_limits)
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
