"""One host: its commands, its registration, and the watch on its guests."""

import logging

from compute_agent.drivers import Driver, DriverError, Guest
from compute_agent.hosts.context import RETRY_SECONDS, Context, Health
from compute_agent.servers.lifecycle import finished_generation
from compute_agent.tasks.commands import Commands, describe
from compute_agent.tasks.locks import HostLock, Locks, Superseded, Turn
from compute_agent.tasks.steps import Do, Pause, Signal, Steps
from hostler.model.errors import HostlerError, Unavailable
from hostler.model.guests import (
    Power,
    PowerReport,
    Progress,
    Registration,
    RegistrationReply,
    ResyncReport,
    ServerCommand,
)
from hostler.model.hosts import Inventory

LOG = logging.getLogger(__name__)

_UNSURE = "unsure"


class Host:
    def __init__(self, name: str, driver: Driver, context: Context) -> None:
        self.name, self._driver, self._context = name, driver, context
        self.turns = Locks(self._begin, context.in_touch)
        self._commands = Commands(context, driver, self.turns)
        # Each guest's power as conductors last heard it, or _UNSURE.
        self._told: dict[str, Power | str] = {}
        # Likewise its addresses, if it has any.
        self._told_addresses: dict[str, tuple[tuple[str, str], ...] | str] = {}
        self._registering = self._must_register = False
        self._registered: tuple[Inventory, str] | None = None  # with the boot id
        self._serial = context.settings.first_serial
        self._opened = Signal()
        self._registration = Health(f"Registering {name}", "registration")
        self._listing = Health(f"Listing the guests of {name}", "hypervisor")
        self._surveying = Health(f"Reading the inventory of {name}", "hypervisor")

    def register(self) -> None:
        self._must_register = True
        if not self._registering:
            self._registering = True
            if self.turns.gate is HostLock.OPEN:
                # A slow build delays the registration, and must not delay destroys with it.
                self.turns.set_gate(HostLock.DESTROYS_ONLY)
            self._context.runner.start(self._register())

    def offer(self, command: ServerCommand) -> None:
        if command.guest and command.guest.image and self.turns.has(command.server_id):
            self._driver.renew_ticket(command.guest.image)
        self.turns.offer(command)

    def progress(self) -> list[Progress]:
        """Of the commands in hand. One that waits for its turn gets on when another does."""
        if not (turns := self.turns.in_hand()):
            return []
        advanced = self._driver.progressed()
        if not any(turn.acting and turn.server_id in advanced for turn in turns):
            return []
        return [
            Progress(self.name, turn.server_id, turn.command.generation)
            for turn in turns
            if turn.command and (turn.server_id in advanced or not turn.acting)
        ]

    def until_registered(self) -> Steps[None]:
        while self.turns.gate is not HostLock.OPEN:
            yield self._opened

    def look_around(self) -> Steps[None]:
        """Have each guest reported that differs from what conductors heard."""
        if self.turns.gate is not HostLock.OPEN:
            return
        try:
            guests = yield Do(self._driver.guests)
        except Exception as error:
            self._listing.begin(error)
            return
        self._listing.end()
        powers = {server_id: guest.power for server_id, guest in guests.items()}
        if powers != self._told:
            for server_id in powers | self._told:
                if powers.get(server_id) != self._told.get(server_id):
                    self.turns.offer_sighting(server_id)
        for server_id, guest in guests.items():
            is_stuck = guest.power is Power.DISK_FULL
            if is_stuck or guest.addresses != self._told_addresses.get(server_id, ()):
                self.turns.offer_sighting(server_id)

    def survey(self) -> Steps[None]:
        """Register again if the host is not as it last registered."""
        if self.turns.gate is not HostLock.OPEN:
            return
        try:
            found = (yield Do(self._driver.inventory)), (yield Do(self._driver.boot_id))
        except Exception as error:
            self._surveying.begin(error)
            return
        self._surveying.end()
        if found != self._registered:
            LOG.info("Host %s has changed, and registers again", self.name)
            self.register()

    def tally(self) -> ResyncReport | None:
        """None while the host registers, which tells conductors everything anyway."""
        if self.turns.gate is not HostLock.OPEN:
            return None
        return ResyncReport(
            self.name,
            {id_: power for id_, power in self._told.items() if isinstance(power, Power)},
            {id_: a for id_, a in self._told_addresses.items() if a and isinstance(a, tuple)},
        )

    def doubt(self, server_ids: list[str]) -> None:
        """Have the next look report these guests, changed or not."""
        self._told.update(dict.fromkeys(server_ids, _UNSURE))

    def _in_boot(self, boot_id: str) -> Steps[bool]:
        """Asked after guests were read: whether it was no reboot of the host that ended any."""
        if (yield Do(self._driver.shutting_down)):
            return False
        return bool((yield Do(self._driver.boot_id)) == boot_id)

    def _begin(self, turn: Turn) -> None:
        self._context.runner.start(self._take(turn))

    def _take(self, turn: Turn) -> Steps[None]:
        try:
            if turn.command is None:
                yield from self._report(turn)
            else:
                yield from self._answer(turn, turn.command)
        except Superseded:
            pass
        except Exception as error:
            self.turns.fence(turn)
            LOG.warning(
                "%s is left to be tried again: %s",
                describe(turn.command) if turn.command else f"A report of {turn.server_id}",
                error,
                exc_info=not isinstance(error, HostlerError | OSError),
            )
        self.turns.end(turn)

    def _answer(self, turn: Turn, command: ServerCommand) -> Steps[None]:
        if outcome := (yield from self._commands.perform(turn, command)):
            # Also after a repeat: if its power is no longer true, a sighting must follow it.
            self._note(command.server_id, outcome.power)
            yield from self._tell(Do(self._context.conductor.report_result, outcome))

    def _report(self, turn: Turn) -> Steps[None]:
        server_id = turn.server_id
        yield from self._context.sightings.take()
        try:
            yield from self.turns.act(turn)
            guest = yield Do(self._driver.guest, server_id)
            if guest and guest.power is Power.DISK_FULL:
                guest = yield from self._resume(server_id)
            sighting = self._sighting(server_id, guest)
            told = self._told.get(server_id), self._told_addresses.get(server_id, ())
            if (sighting.power, sighting.addresses) == told:
                return
            assert self._registered is not None
            if sighting.power is not Power.RUNNING and not (
                yield from self._in_boot(self._registered[1])
            ):
                # Reported, the guest would count as stopped, and not be started again.
                if (yield Do(self._driver.boot_id)) != self._registered[1]:
                    self.register()
                return
            # An unanswered call may still be handled, so even a change back must be reported.
            self._told[server_id] = self._told_addresses[server_id] = _UNSURE
            if (
                yield from self._tell(Do(self._context.conductor.report_power, self.name, sighting))
            ):
                self._told_addresses[server_id] = sighting.addresses
                self._note(server_id, sighting.power)
                LOG.info("Guest %s on %s is %s", server_id, self.name, sighting.power or "gone")
        finally:
            self._context.sightings.give_back()

    def _resume(self, server_id: str) -> Steps[Guest | None]:
        """Not if the guest may have been started elsewhere, on the same disks."""
        if self._context.in_touch() and self.name not in self._context.forced_down:
            try:
                yield Do(self._driver.resume_if_room, server_id)
            except (DriverError, OSError) as error:
                LOG.warning("Guest %s on %s cannot go on: %s", server_id, self.name, error)
        guest: Guest | None = yield Do(self._driver.guest, server_id)
        return guest

    def _tell(self, step: Do) -> Steps[bool]:
        try:
            yield step
        except Unavailable as error:
            self._context.reaching_conductors.begin(error)
            return False
        return True

    def _register(self) -> Steps[None]:
        while self._must_register:
            yield from self.turns.until_none_acts()
            try:
                welcome = yield from self._introduce()
            except Exception as error:
                unreachable = isinstance(error, Unavailable)
                trouble = self._context.reaching_conductors if unreachable else self._registration
                trouble.begin(error)
                self._must_register = True
                yield Pause(RETRY_SECONDS)
                continue
            if welcome.refusal:
                self._context.refuse(welcome.refusal)
                return
            if welcome.outdated_by is not None:  # as after the clock was set back
                self._serial = max(self._serial, welcome.outdated_by)
                self._must_register = True
                continue
            self._registration.end()
            self.turns.lift_fences()
            self.turns.void(welcome.void)
            self.turns.set_gate(HostLock.DESTROYS_ONLY)
            for command in welcome.destroy:
                self.turns.offer(command)
            for command in welcome.destroy:
                yield from self.turns.until_destroyed(command.server_id)
        self._registering = False
        self.turns.set_gate(HostLock.OPEN)
        self._opened.fire()

    def _introduce(self) -> Steps[RegistrationReply]:
        context, settings = self._context, self._context.settings
        yield from context.registrations.take()
        try:
            self.turns.set_gate(HostLock.SHUT)
            yield from self.turns.until_none_acts()
            self._must_register = False
            inventory = yield Do(self._driver.inventory)
            boot_id = yield Do(self._driver.boot_id)
            guests = yield Do(self._driver.guests)
            if guests and not (yield from self._in_boot(boot_id)):
                raise DriverError("The host is shutting down.")
            sightings = tuple(self._sighting(*each) for each in guests.items())
            self._serial += 1
            welcome: RegistrationReply = yield Do(
                context.conductor.register,
                Registration(
                    self.name,
                    settings.name,
                    inventory,
                    sightings,
                    settings.identity,
                    boot_id,
                    serial=self._serial,
                ),
            )
        finally:
            context.registrations.give_back()
        self._told = {server_id: guest.power for server_id, guest in guests.items()}
        self._told_addresses = {s.server_id: s.addresses for s in sightings if s.addresses}
        self._registered = inventory, boot_id
        return welcome

    def _sighting(self, server_id: str, guest: Guest | None) -> PowerReport:
        record = self._context.records.get(self.name, server_id)
        generation = finished_generation(record, guest)
        if guest is None:
            return PowerReport(server_id, None, generation)
        signature = record.signature if record and generation else ""
        return PowerReport(server_id, guest.power, generation, guest.addresses, signature)

    def _note(self, server_id: str, power: Power | None) -> None:
        if power is None:
            self._told.pop(server_id, None)
            self._told_addresses.pop(server_id, None)
        else:
            self._told[server_id] = power
