"""The steps of a move. As with libvirt, a live migration goes on when its agent has died."""

from dataclasses import dataclass

from compute_agent.drivers import DriverError
from hostler.model.guests import Power
from hostler.model.moves import MoveKind
from tests.simulation.hypervisor import IN_MEMORY, WORK_SECONDS, Hypervisor
from tests.support.virtual.kernel import Violation, current_process

_POLL_SECONDS = 0.5
_FORCED_SECONDS = 12.0  # long enough for an abort to come, even if it must be sent again


@dataclass
class _Migration:
    peer: Hypervisor
    began: float


class MovingHypervisor(Hypervisor):
    def __init__(self, world, name, inventory):
        super().__init__(world, name, inventory)
        self.drafts = {}  # by server id, the move that was prepared for, and its spec
        self.migrations = {}  # outgoing, by server id

    def prepare(self, server_id, spec, transfer):
        self._work()
        self.drafts[server_id] = transfer.move_id, spec
        self._world.check()
        self._work()
        return f"{self.name}/{transfer.move_id}"

    def send(self, server_id, generation, transfer, aborted):
        peer = self._peer(transfer)
        self._begin(server_id, generation)
        self._power(server_id)
        self.set_power(server_id, Power.OFF)
        self._work()
        if aborted():
            raise DriverError("The copy was aborted.")
        self._hand_over(server_id, transfer, peer)
        self._disks.keep_fallback(self.pool, server_id)
        self._complete(server_id, generation, Power.OFF)

    def send_live(self, server_id, generation, transfer, aborted, forced):
        """Unlike with libvirt, a pause ends only if the driver knows of the force."""
        try:
            self._send_live(server_id, transfer, self._peer(transfer), aborted, forced)
        except DriverError:
            if forced() and server_id in self.domains and self._power(server_id) is Power.PAUSED:
                self.set_power(server_id, Power.RUNNING)
            raise

    def arrive(self, server_id, generation, spec, transfer, running):
        self._begin(server_id, generation)
        if transfer.kind is MoveKind.LIVE:
            power = self._power(server_id)
            power = Power.RUNNING if transfer.force and power is Power.PAUSED else power
        else:
            if transfer.kind is MoveKind.EVACUATION and not transfer.shared:
                self._disks.make(self.pool, server_id)
            elif server_id not in self._disks.pools[self.pool]:
                raise DriverError("The guest's disks have not come.")
            power = Power.RUNNING if running else Power.OFF
            self._define(server_id, spec)
            self._work()
        if server_id not in self._disks.pools[self.pool]:  # as after a delete on the source
            raise DriverError("The guest's disks have gone.")
        self.drafts.pop(server_id, None)
        self._complete(server_id, generation, power)

    def restore(self, server_id, generation, spec, transfer, running):
        self._begin(server_id, generation)
        self._power(server_id)
        self.drafts.pop(server_id, None)
        if self.specs[server_id] != spec:
            self._define(server_id, spec)
        self._disks.go_back(self.pool, server_id)
        self._complete(server_id, generation, Power.RUNNING if running else Power.OFF)

    def commit(self, server_id, generation):
        self._disks.fallbacks.pop(server_id, None)
        self._begin(server_id, generation)
        self._complete(server_id, generation, self._power(server_id))

    def discard(self, server_id):
        self._work()
        self.drafts.pop(server_id, None)
        self._let_go(server_id)

    def destroy(self, server_id):
        super().destroy(server_id)
        self.drafts.pop(server_id, None)

    def power_off(self):
        super().power_off()
        for each in self._world.hypervisors.values():
            each.migrations = {i: m for i, m in each.migrations.items() if m.peer is not self}

    def _put(self, server_id, guest):
        if not guest or guest.power not in IN_MEMORY:
            self.migrations.pop(server_id, None)
        super()._put(server_id, guest)

    def _let_go(self, server_id):
        """Shared disks go with the last host that has a guest on them."""
        others = [each for each in self._world.hypervisors.values() if each is not self]
        sharers = [each for each in others if each.pool == self.pool]
        if not any(server_id in each.domains or server_id in each.drafts for each in sharers):
            self._disks.remove(self.pool, server_id)
        self.specs.pop(server_id, None)
        self._put(server_id, None)

    def _peer(self, transfer):
        peer = self._world.hypervisors[transfer.destination]
        if transfer.handoff != f"{peer.name}/{transfer.move_id}":
            raise Violation("a send follows its own prepare", str(transfer))
        return peer

    def _hand_over(self, server_id, transfer, peer):
        if not peer.powered or peer.drafts.get(server_id, [None])[0] != transfer.move_id:
            raise DriverError("The destination does not take the guest.")
        if not transfer.shared:
            self._disks.copy(server_id, self.pool, peer.pool)

    def _send_live(self, server_id, transfer, peer, aborted, forced):
        kernel = self._kernel
        if server_id not in self.domains:
            return
        if server_id not in self.migrations:
            self._work()
            if aborted() or self._power(server_id) not in IN_MEMORY:
                raise DriverError("The migration was not begun.")
            self.migrations[server_id] = migration = _Migration(peer, kernel.now)
            if server_id not in self._world.restless:
                seconds = WORK_SECONDS * kernel.random.uniform(0.5, 2)
                kernel.after(seconds, self._switch, server_id, transfer, migration)
        while migration := self.migrations.get(server_id):
            if aborted() or kernel.now > migration.began + transfer.seconds:
                del self.migrations[server_id]
                self._world.seen[f"live migration {'aborted' if aborted() else 'given up'}"] += 1
            elif forced() and self._power(server_id) is Power.RUNNING:
                self.set_power(server_id, Power.PAUSED)
                self._world.seen["live migration forced"] += 1
                migration.began = kernel.now  # its deadline counts from its last progress
                kernel.after(_FORCED_SECONDS, self._switch, server_id, transfer, migration)
            else:
                current_process().sleep(_POLL_SECONDS)
        if server_id in self.domains:
            raise DriverError("The migration ended, and the guest is still here.")
        self._may_fail(0.5)  # the guest has left, and the answer is lost

    def _switch(self, server_id, transfer, migration):
        if self.migrations.get(server_id) is not migration:
            return
        del self.migrations[server_id]
        peer = migration.peer
        try:
            self._may_fail(1)
            self._hand_over(server_id, transfer, peer)
            peer._check_room(server_id, spec := peer.drafts[server_id][1])
        except DriverError:
            return
        peer.specs[server_id] = spec
        peer.domains[server_id] = self.domains[server_id]
        self._let_go(server_id)
        self._kernel.note(peer.name, f"receives {server_id}")
