"""Accepting a rebuild. The server stays on its claim, so the new image must suit claim and host."""

from collections.abc import Callable

from conductor.lifecycle import actions
from conductor.lifecycle.events import Requested
from conductor.lifecycle.transitions import Transitions
from conductor.servers.validate import (
    CreateRequest,
    ValidationOptions,
    Validator,
    other_machine_type,
)
from conductor.tasks.dispatch import Dispatcher
from hostler.ledger import servers
from hostler.ledger.ledger import Ledger
from hostler.ledger.servers import guests
from hostler.ledger.session import Reader, Transaction
from hostler.model.decisions import RebuildCheck
from hostler.model.errors import Conflict, Invalid
from hostler.model.guests import Operation
from hostler.model.servers import Server, Spec


class Rebuilds:
    def __init__(
        self,
        options: ValidationOptions,
        ledger: Ledger,
        transitions: Transitions,
        dispatcher: Dispatcher,
    ) -> None:
        self._options, self._ledger = options, ledger
        self._transitions, self._dispatcher = transitions, dispatcher

    def accept(
        self, request: CreateRequest, server: Server, amend: Callable[[Transaction], None]
    ) -> Server:
        """`amend` makes the request's other changes, which stand or fall with the rebuild."""
        actions.check_unlocked(server, request.by_admin)
        actions.check_allowed(server, actions.ACTIONS[Operation.REBUILD])
        with self._ledger.read() as db:
            spec = self._spec_of(db, request, server)
        if _as_rules_see(spec) != _as_rules_see(server.spec):
            self._check_host(server, spec)

        with self._ledger.transaction() as tx:
            amend(tx)
            current = servers.get_many(tx, [server.id])[server.id]
            checked, spec = spec, self._spec_of(tx, request, current)
            if current.host != server.host or _as_rules_see(spec) != _as_rules_see(checked):
                raise Conflict("The server or the image changed meanwhile. Ask again.")
            if any(host != current.host for _, host in guests.that_count(tx, [server.id])):
                raise Conflict(f"Cannot rebuild server {server.id}: another host has its guest.")
            event = Requested(Operation.REBUILD, request.caller, request.by_admin, spec)
            (rebuilding,) = self._transitions.apply_one(tx, server.id, event)
        self._dispatcher.drive([rebuilding])
        return rebuilding

    def _spec_of(self, db: Reader, request: CreateRequest, server: Server) -> Spec:
        spec = Validator(db, [request], self._options).with_image_of(request, server.spec)
        if spec.needs.numa != server.spec.needs.numa:
            raise Invalid(
                "imageRef: the image asks for other NUMA cells, CPU pinning or pages than the "
                f"server's claim has. The images differ in: {_differences(server.spec, spec)}."
            )
        if asked := other_machine_type(server, spec):
            raise Invalid(
                f"imageRef: the image needs the machine type {asked}, and the server keeps the one "
                "that it was first built with. "
                f"The images differ in: {_differences(server.spec, spec)}."
            )
        return spec

    def _check_host(self, server: Server, spec: Spec) -> None:
        assert server.host is not None
        check = RebuildCheck(
            host=server.host, project_id=server.project_id, former=server.spec, wanted=spec
        )
        if reasons := self._dispatcher.scheduler.check_rebuild(check):
            said = " ".join(f"It needs {r.wants}, and the host {r.has}." for r in reasons)
            raise Invalid(f"imageRef: the server cannot have this image on its host. {said}")


def _as_rules_see(spec: Spec) -> object:
    return spec.image.id, spec.image.properties, spec.needs


def _differences(former: Spec, wanted: Spec) -> str:
    changed = former.image.properties.items() ^ wanted.image.properties.items()
    return ", ".join(sorted({key for key, _ in changed if key.startswith(("hw_", "trait:"))}))
