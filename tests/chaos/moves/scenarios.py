"""Each kind of move as its users make it, on three hosts of its own."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from hostler.cli.client import Refused
from hostler.cli.local.seed import IMAGE_NAMES
from tests.support.hypervisor import Hypervisor
from tests.support.sizes import shape

# Hosts are dealt to the agents in turn, so each host of a scenario has an agent of its own.
SOURCE_AGENT, DESTINATION_AGENT, FAILED_AGENT = AGENTS = [f"compute-agent-{n}" for n in (1, 2, 3)]
SMALL, LARGE = "1c/1G", "2c/2G"


def _act(action, arguments=None):
    return lambda scenario: scenario.act(action, arguments)


def _resize(scenario):
    scenario.act("resize", {"flavorRef": scenario.plane.flavor(LARGE)})


def _drain(scenario):
    scenario.api.compute("POST", "/hostler/drain", {"host": scenario.source, "lose_disks": True})


def _rebalance(scenario):
    scenario.api.compute("POST", "/hostler/rebalance", {"goal": "spread"})


class MoveKind(NamedTuple):
    begin: Callable
    ending: str  # of each of its moves
    servers: int = 1
    moves: int = 1
    stopped: bool = False


_migrate, _live = _act("migrate"), _act("os-migrateLive", {"host": None, "block_migration": "auto"})
KINDS = {
    "cold": MoveKind(_migrate, "confirmed"),
    "cold, reverted": MoveKind(_migrate, "reverted"),
    "resize": MoveKind(_resize, "confirmed"),
    "resize, reverted": MoveKind(_resize, "reverted"),
    "resize in place": MoveKind(_resize, "confirmed"),
    "resize in place, reverted": MoveKind(_resize, "reverted"),
    "live": MoveKind(_live, "completed"),
    "live, aborted": MoveKind(_live, "cancelled"),
    "live, overdue": MoveKind(_live, "error"),
    "evacuation": MoveKind(_act("evacuate", {}), "done"),
    "unit, cold": MoveKind(_drain, "confirmed", servers=2, moves=2, stopped=True),
    "unit, live": MoveKind(_drain, "completed", servers=2, moves=2),
    "drain, cold": MoveKind(_drain, "confirmed", stopped=True),
    "drain, live": MoveKind(_drain, "completed"),
    "drain, evacuation": MoveKind(_drain, "done"),
    "rebalance": MoveKind(_rebalance, "completed", servers=2),
}


def is_planned(kind):
    return KINDS[kind].begin in (_drain, _rebalance)


def zone_of(kind, storage):
    return "-".join((*kind.replace(",", "").split(), storage))


def hosts_for(kind, storage):
    """Its section of the fleet file."""
    zone = zone_of(kind, storage)
    shared = zone if storage == "shared" else None
    return {f"hosts.{zone}": shape("4c/4G", count=3, availability_zone=zone, shared_storage=shared)}


class Scenario:
    def __init__(self, plane, api, kind, storage):
        self.plane, self.api, self.kind, self.storage = plane, api, kind, storage
        self.move_kind, self.zone = KINDS[kind], zone_of(kind, storage)
        self.evacuates, self.is_group = kind.endswith("evacuation"), kind.startswith("unit")
        self.agents = {f"{self.zone}-{n + 1}": agent for n, agent in enumerate(AGENTS)}
        first, second, failed = self.agents
        self.source = failed if self.evacuates else first
        self.destination = first if "in place" in kind else second
        path = plane.local.state.hypervisors
        self.hypervisors = {host: Hypervisor(path, host) for host in self.agents}
        self.ids = []

    def __repr__(self):
        return self.zone

    def create(self):
        """A group's rules bind each move: affine members stay together, and others apart."""
        server = {"name": self.zone, "flavorRef": self.plane.flavor(SMALL), "networks": "none"}
        server |= {"imageRef": next(iter(IMAGE_NAMES)), "availability_zone": self.zone}
        for _ in range(self.move_kind.servers):
            if not (self.is_group and self.ids):
                group = {"name": "g", "policy": "affinity" if self.is_group else "anti-affinity"}
                made = self.api.compute("POST", "/os-server-groups", {"server_group": group})
            body = {
                "server": server | {"host": self.source},
                "os:scheduler_hints": {"group": made["server_group"]["id"]},
            }
            self.ids.append(self.api.compute("POST", "/servers", body)["server"]["id"])

    def leave_one_choice(self):
        # A rebalance takes nothing from a host that is disabled.
        kept = {self.destination, *[self.source] * (self.kind == "rebalance")}
        for host in self.agents.keys() - kept:
            self.update_service(host, status="disabled")

    def update_service(self, host, **changes):
        found = self.api.compute("GET", "/os-services", host=host, binary="nova-compute")
        self.api.compute("PUT", f"/os-services/{found['services'][0]['id']}", changes)

    def act(self, action, arguments=None):
        """An earlier try, whose answer was lost, makes a conflict. The move's end is judged."""
        for server_id in self.ids:
            try:
                self.api.compute("POST", f"/servers/{server_id}/action", {action: arguments})
            except Refused as refusal:
                if refusal.status != 409:
                    raise

    def take_step(self, server):
        """Let it take the step at which it stands."""
        if server.task is None:
            self.act("revertResize" if self.move_kind.ending == "reverted" else "confirmResize")
        elif server.task == "sending" and self.move_kind.ending == "cancelled":
            (move,) = self.api.compute("GET", f"/servers/{server.id}/migrations")["migrations"]
            with suppress(Refused):  # as in `act`
                self.api.compute("DELETE", f"/servers/{server.id}/migrations/{move['id']}")
        elif server.addressee:
            self.hypervisors[server.addressee].let_pass(server.id)
