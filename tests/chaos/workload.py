"""What users do during a run, and what they then expect.

To add a kind of request, write a function of a `Users`, and give it a row in `WORKLOAD`. It must
note in `Users.expected` what should come of it.
"""

import itertools
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from hostler.cli.client import Refused
from hostler.cli.local.networks import DEFAULT_ID
from hostler.cli.local.seed import IMAGE_NAMES
from tests.chaos.leases import LeaseUsers

SIZES = (1, 1, 2, 4)  # vCPUs, each with 1 GiB of memory
TOO_LARGE = 128
ZONE = "plain"
GONE = "gone"
# How many servers join a group before the next is used. Any host takes a whole affinity group.
MEMBERS = {"anti-affinity": 5, "affinity": 3, "soft-anti-affinity": 8, "soft-affinity": 2}


class Group(NamedTuple):
    id: str
    policy: str


@dataclass
class Expected:
    """One accepted server."""

    vcpus: int
    group: Group | None
    status: str  # that it must come to, or GONE
    # How often its guest may be made or rewritten. Whatever moves or restarts it adds to this.
    starts: int = 1
    ports: int = 0


class Users:
    """Threads share one. With at most `most_servers`, nothing of a usual size may be refused."""

    def __init__(self, api, flavors, most_servers, rng):
        self.api, self.rng = api, rng
        self.expected = {}  # by server ID
        self.given_ports = set()  # which must outlive their servers
        self.lease_users = LeaseUsers(api, rng)
        self.sent = Counter()
        self._flavors, self._most_servers = flavors, most_servers
        self._idle = []  # servers that no request has in hand, oldest first
        self._seats = {policy: [] for policy in MEMBERS}
        self._numbers = itertools.count(1)
        self._lock, self._seating = threading.Lock(), threading.Lock()

    def act(self, workload):
        """Send one request."""
        with self._lock:
            count = len(self._idle)
        rows = [row for row in workload if row.growth <= 0 or count < self._most_servers]
        while True:
            (row,) = self.rng.choices(rows, [each.weight for each in rows])
            if row.send(self):
                with self._lock:
                    self.sent[row.name] += 1
                return

    def create(self, vcpus, group=None, status="ACTIVE", networks=None):
        """With no `networks`, it gets a port on the default one."""
        server = {
            "name": f"chaos-{next(self._numbers)}",
            "flavorRef": self._flavors[vcpus],
            "imageRef": next(iter(IMAGE_NAMES)),
            "networks": networks or "auto",
            "availability_zone": ZONE,
        }
        body = {"server": server} | ({"os:scheduler_hints": {"group": group.id}} if group else {})
        server_id = self.api.compute("POST", "/servers", body)["server"]["id"]
        self.expected[server_id] = Expected(
            vcpus, group, status, ports=len(networks) if networks else 1
        )
        self.put_back(server_id)
        return server_id

    def take(self, newest=False):
        """A server that no other request will touch until `put_back`, if there is one."""
        with self._lock:
            if not self._idle:
                return None
            return self._idle.pop(-1 if newest else self.rng.randrange(len(self._idle)))

    def put_back(self, server_id):
        with self._lock:
            self._idle.append(server_id)

    def group_for(self, policy):
        """A group with room for one more."""
        with self._seating:
            if not self._seats[policy]:
                body = {"server_group": {"name": policy, "policy": policy}}
                created = self.api.compute("POST", "/os-server-groups", body)["server_group"]
                self._seats[policy] = [Group(created["id"], policy)] * MEMBERS[policy]
            return self._seats[policy].pop()


class Row(NamedTuple):
    name: str
    weight: float
    growth: int  # in servers
    send: Callable[[Users], object]  # false if it found nothing to do


def _create(users):
    return users.create(users.rng.choice(SIZES))


def _create_in(policy):
    return lambda users: users.create(users.rng.choice(SIZES[:3]), users.group_for(policy))


def _create_with_a_port(users):
    """And with one that is made for it. A try whose answer was lost may leave a port to spare."""
    body = {"port": {"name": "given", "network_id": DEFAULT_ID}}
    users.given_ports.add(port_id := users.api.network("POST", "/ports", body)["port"]["id"])
    return users.create(users.rng.choice(SIZES), networks=[{"port": port_id}, {"uuid": DEFAULT_ID}])


def _create_too_large(users):
    return users.create(TOO_LARGE, status="ERROR")


def _delete(users, newest=False):
    if server_id := users.take(newest):
        users.expected[server_id].status = GONE
        try:
            users.api.compute("DELETE", f"/servers/{server_id}")
        except Refused as refusal:
            if refusal.status != 404:  # an earlier try, whose answer was lost, has done it
                raise
    return server_id


WORKLOAD = (
    Row("create", 10, 1, _create),
    Row("create, with a port", 8, 1, _create_with_a_port),
    Row("create, anti-affinity", 16, 1, _create_in("anti-affinity")),
    Row("create, affinity", 12, 1, _create_in("affinity")),
    Row("create, soft-anti-affinity", 5, 1, _create_in("soft-anti-affinity")),
    Row("create, soft-affinity", 3, 1, _create_in("soft-affinity")),
    Row("create, too large", 2, 1, _create_too_large),
    Row("delete", 32, -1, _delete),
    Row("delete while it builds", 12, -1, lambda users: _delete(users, newest=True)),
    Row("lease, immediate", 1, 0, lambda users: users.lease_users.run_now()),
    Row("lease, best-effort", 1.5, 0, lambda users: users.lease_users.queue()),
    Row("lease, preemptible", 1, 0, lambda users: users.lease_users.queue_preemptible()),
    Row("lease, reservation", 2.5, 0, lambda users: users.lease_users.reserve()),
    Row("cancel a lease", 0.5, 0, lambda users: users.lease_users.cancel()),
    Row("delete a lease's server", 0.5, 0, lambda users: users.lease_users.delete_a_server()),
)
