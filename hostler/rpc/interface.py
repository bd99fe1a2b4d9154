"""Typed methods over a bus."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from hostler.model.errors import Invalid
from hostler.model.tasks import Command, CommandResult
from hostler.rpc.bus import (
    SENDER,
    Address,
    Arguments,
    Bus,
    Handler,
    NotAllowed,
    RemoteFailure,
    Sender,
)

A = TypeVar("A")
R = TypeVar("R")


class Names(NamedTuple):
    """Those for whom a message speaks."""

    hosts: Iterable[str] = ()
    agent: str | None = None


class Method(Generic[A, R]):
    """A method with one argument. Agents may call it only if it has `names`."""

    def __init__(
        self,
        name: str,
        argument: Any,
        result: Any = None,
        names: Callable[[A], Names] | None = None,
    ) -> None:
        self.name, self.argument, self.result = name, argument, result
        self._names = names

    def cast(self, bus: Bus, address: Address, argument: A) -> None:
        bus.cast(address, self.name, {"body": msgspec.to_builtins(argument)})

    def cast_all(self, bus: Bus, messages: Iterable[tuple[Address, A]]) -> None:
        bus.cast_all(self.name, ((to, {"body": msgspec.to_builtins(a)}) for to, a in messages))

    def call(self, bus: Bus, address: Address, argument: A, timeout: float) -> R:
        answer = bus.call(address, self.name, {"body": msgspec.to_builtins(argument)}, timeout)
        try:
            result: R = msgspec.convert(answer, self.result)
        except msgspec.ValidationError as error:
            raise RemoteFailure(f"The answer to {self.name} is malformed: {error}") from None
        return result

    def served_by(self, function: Callable[[A], R]) -> dict[str, Handler]:
        is_abstract = self.argument in (Command, CommandResult)
        expected = self.argument.of_any_kind() if is_abstract else self.argument

        def handle(arguments: Arguments) -> Any:
            try:
                argument = msgspec.convert(arguments.get("body"), expected)
            except msgspec.ValidationError as error:
                raise Invalid(f"The message is malformed: {error}") from None
            if sender := arguments.get(SENDER):
                self._check(sender, argument)
            return msgspec.to_builtins(function(argument))

        return {self.name: handle}

    def _check(self, sender: Sender, argument: A) -> None:
        if self._names is None:
            raise NotAllowed("only controllers may send it")
        hosts, agent = self._names(argument)
        if agent not in (None, sender.agent):
            raise NotAllowed(f"it speaks for the agent {agent!r:.300}")
        for host in hosts:
            if sender.agent_of(host) != sender.agent:
                raise NotAllowed(
                    f"it speaks for the host {host!r:.300}, which is not that agent's. To give an "
                    "agent hosts of other names, use `hostler keys issue AGENT --serves HOST...`"
                )
