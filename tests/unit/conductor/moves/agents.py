"""Agents that do what commands say, on copies of guests that are plain values."""

from dataclasses import dataclass

from hostler.model.guests import Operation, Power, PowerReport, ServerResult
from hostler.model.moves import MoveKind
from hostler.model.tasks import ResultStatus


@dataclass
class Copy:
    vcpus: int
    power: Power | None = None  # None: there are only disks
    whole: bool = True


class FakeAgents:
    def __init__(self, names):
        self.copies = {name: {} for name in names}
        self.journals = {name: {} for name in names}
        self.cut, self.down, self.boots = set(), set(), dict.fromkeys(names, 0)
        self.done = []  # each command that was performed, with its host
        self.storage = None  # what hosts say that they share, from their next registration

    def of(self, server_id):
        return {name: has[server_id] for name, has in self.copies.items() if server_id in has}

    def cut_power(self, name):
        self.cut.add(name)
        for copy in self.copies[name].values():
            copy.power = copy.power and Power.OFF

    def power_report(self, name, server_id):
        copy, last = self.copies[name].get(server_id), self.journals[name].get(server_id)
        return PowerReport(server_id, copy and copy.power, last.generation if last else 0)

    def perform(self, command, fail=False):
        """None for a command that has been superseded. A failure changes nothing."""
        journal, server_id = self.journals[command.host], command.server_id
        if (last := journal.get(server_id)) and last.generation >= command.generation:
            return last if last.generation == command.generation else None
        operation = getattr(self, f"_{command.operation.name.lower()}")
        done = not fail and operation(command, self.copies[command.host]) is not False
        journal[server_id] = ServerResult(
            host=command.host,
            server_id=server_id,
            generation=command.generation,
            status=ResultStatus.DONE if done else ResultStatus.FAILED,
            power=self.power_report(command.host, server_id).power,
            message="" if done else f"Could not {command.operation}.",
            handoff="door" if done and command.operation is Operation.PREPARE else None,
        )
        return journal[server_id]

    def _spawn(self, command, has):
        has[command.server_id] = Copy(command.guest.vcpus, Power.RUNNING)

    _rebuild = _spawn

    def _destroy(self, command, has):
        has.pop(command.server_id, None)

    _discard = _destroy

    def _commit(self, command, has):
        return command.server_id in has

    def _start(self, command, has, power=Power.RUNNING):
        copy = has.get(command.server_id)
        if not copy or not copy.power:
            return False
        copy.power = power
        return True

    _hard_reboot = _start

    def _stop(self, command, has):
        return self._start(command, has, Power.OFF)

    def _prepare(self, command, has):
        has.setdefault(command.server_id, Copy(command.guest.vcpus, whole=False))

    def _send(self, command, has):
        transfer, own = command.transfer, has.get(command.server_id)
        other = self.copies[transfer.destination].get(command.server_id)
        live = transfer.kind is MoveKind.LIVE
        if not own or not own.power or (live and own.power is not Power.RUNNING):
            return False
        if not live:
            own.power = Power.OFF
        if transfer.abort or not other or transfer.destination in self.cut:
            return False
        other.whole = True
        if live:
            own.power, other.power = None, Power.RUNNING
        return True

    def _arrive(self, command, has):
        copy, kind = has.get(command.server_id), command.transfer.kind
        if kind is MoveKind.LIVE:
            return bool(copy and copy.power)
        if kind is MoveKind.EVACUATION and copy:
            copy.whole = True
        return self._restore(command, has)

    def _restore(self, command, has):
        copy = has.get(command.server_id)
        if not copy or not copy.whole:
            return False
        copy.vcpus = command.guest.vcpus
        copy.power = Power.OFF if command.stay_off else Power.RUNNING
        return True
