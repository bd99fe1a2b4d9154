"""Typed methods over a bus."""

from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

import msgspec

from hostler.model.errors import Invalid
from hostler.rpc.bus import Address, Arguments, Bus, Handler, RemoteFailure

A = TypeVar("A")
R = TypeVar("R")


class Method(Generic[A, R]):
    """A method with one argument. Fields that the receiver does not know are skipped."""

    def __init__(self, name: str, argument: Any, result: Any = None) -> None:
        self.name, self.argument, self.result = name, argument, result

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
        def handle(arguments: Arguments) -> Any:
            try:
                argument = msgspec.convert(arguments.get("body"), self.argument)
            except msgspec.ValidationError as error:
                raise Invalid(f"The message is malformed: {error}") from None
            return msgspec.to_builtins(function(argument))

        return {self.name: handle}
