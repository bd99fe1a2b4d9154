"""Accepting a create: check it, charge its quota and record its servers, in one transaction."""

import re
from collections import defaultdict
from random import Random

from msgspec import Struct

from hostler.ledger import events, flavors, groups, images, quotas, servers
from hostler.ledger.session import Transaction
from hostler.model.callers import Caller
from hostler.model.errors import HostlerError, Invalid
from hostler.model.flavors import Flavor
from hostler.model.ids import time_ordered_id
from hostler.model.images import Image
from hostler.model.quotas import Limits, Usage, allowance
from hostler.model.servers import Action, Event, Labels, Server, Spec
from hostler.model.specs import needs_of

MAX_NAME_LENGTH = 255
MAX_HOSTNAME_LENGTH = 63
_RANDOM_ID_BITS = 42


class Order(Struct, frozen=True, kw_only=True):
    """A request for servers. Its shape has been checked, and what it refers to has not."""

    caller: Caller
    name: str
    flavor_id: str
    image_id: str
    min_count: int = 1
    max_count: int = 1
    group_id: str | None = None
    availability_zone: str | None = None
    networks: tuple[str, ...] = ()  # ids
    hostname: str | None = None  # if None, made from the name
    labels: Labels = Labels()
    tags: tuple[str, ...] = ()


class Intake:
    def __init__(self, default_limits: Limits, random: Random) -> None:
        self._default_limits, self._random = default_limits, random

    def accept(self, tx: Transaction, orders: list[Order]) -> list[list[Server] | HostlerError]:
        admission = _Admission(tx, orders, self._default_limits)
        answers: list[list[Server] | HostlerError] = []
        accepted: list[Server] = []
        tags: list[tuple[str, str]] = []
        for order in orders:
            try:
                spec, count = admission.admit(order)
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
        quotas.add_usage(tx, admission.charged)
        return answers

    def _new_id(self, now: float, position: int) -> str:
        # The position keeps the servers of one transaction in the order of their requests.
        entropy = position << _RANDOM_ID_BITS | self._random.getrandbits(_RANDOM_ID_BITS)
        return time_ordered_id(now, entropy)


class _Admission:
    """All that a batch of orders refers to, read once, and what the batch has used so far."""

    def __init__(self, tx: Transaction, orders: list[Order], default_limits: Limits) -> None:
        projects = {order.caller.project_id for order in orders}
        self._flavors = flavors.get_many(tx, {order.flavor_id for order in orders})
        self._grants = flavors.grants(tx, [f.id for f in self._flavors.values() if not f.public])
        self._images = images.get_many(tx, {order.image_id for order in orders})
        self._groups = groups.get_many(tx, {order.group_id for order in orders if order.group_id})
        self._members = {key: len(ids) for key, ids in groups.members(tx, self._groups).items()}
        self._limits = quotas.limits(tx, projects, default_limits)
        self._usage = quotas.usage(tx, projects)
        self.charged: defaultdict[str, Usage] = defaultdict(Usage)

    def admit(self, order: Order) -> tuple[Spec, int]:
        """The spec, and how many servers the quotas allow. They are then charged."""
        project_id = order.caller.project_id
        flavor, image = self._flavor(order), self._image(order)
        _check_image_suits(flavor, image)
        needs = needs_of(flavor, image)
        count = self._count(order, flavor)
        if order.group_id:
            self._members[order.group_id] += count
        self._usage[project_id] = self._usage[project_id].plus(flavor, count)
        self.charged[project_id] = self.charged[project_id].plus(flavor, count)
        spec = Spec(
            flavor=flavor,
            image=image,
            needs=needs,
            availability_zone=order.availability_zone,
            networks=order.networks,
        )
        return spec, count

    def _flavor(self, order: Order) -> Flavor:
        flavor, caller = self._flavors.get(order.flavor_id), order.caller
        if flavor is None or not (
            flavor.public
            or (flavor.id, caller.project_id) in self._grants
            or "admin" in caller.roles
        ):
            raise Invalid(f"flavorRef: flavor {order.flavor_id} could not be found.")
        return flavor

    def _image(self, order: Order) -> Image:
        image, caller = self._images.get(order.image_id), order.caller
        if image is None or not (
            image.public or image.project_id == caller.project_id or "admin" in caller.roles
        ):
            raise Invalid(f"imageRef: image {order.image_id} could not be found.")
        return image

    def _count(self, order: Order, flavor: Flavor) -> int:
        project_id = order.caller.project_id
        limits, usage = self._limits[project_id], self._usage[project_id]
        needs = [
            ("instances", usage.instances, 1),
            ("cores", usage.cores, flavor.vcpus),
            ("ram", usage.ram, flavor.memory_mb),
        ]
        if order.group_id:
            group = self._groups.get(order.group_id)
            if group is None or group.project_id != project_id:
                raise Invalid(f"Hint group: server group {order.group_id} could not be found.")
            needs.append(("server_group_members", self._members[group.id], 1))
        items = len(order.labels.metadata)
        allowance(limits, "metadata_items", used=0, each=1, least=items, most=items)
        return min(
            allowance(limits, name, used, each, order.min_count, order.max_count)
            for name, used, each in needs
        )


def _check_image_suits(flavor: Flavor, image: Image) -> None:
    if flavor.memory_mb < image.min_memory_mb:
        raise Invalid(
            f"flavorRef: the image needs {image.min_memory_mb} MiB of memory, "
            f"and the flavor has {flavor.memory_mb}."
        )
    if 0 < flavor.root_gb < image.min_disk_gb:
        raise Invalid(
            f"flavorRef: the image needs {image.min_disk_gb} GiB of disk, "
            f"and the flavor has {flavor.root_gb}."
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
