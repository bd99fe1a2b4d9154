"""RPC interfaces. A client's method, with its signature, is all that declares a call."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

import msgspec

from hostler.model.errors import Invalid
from hostler.model.tasks import Command, CommandResult
from hostler.rpc.bus import (
    SENDER,
    Address,
    Arguments,
    Bus,
    Handler,
    NoReply,
    NotAllowed,
    RemoteFailure,
    Sender,
)

F = TypeVar("F", bound=Callable[..., Any])


class SpeaksFor(NamedTuple):
    """The hosts and the agent that a message is about. Only their own agent may send it."""

    hosts: Iterable[str] = ()
    agent: str | None = None


def remote(
    speaks_for: Callable[..., SpeaksFor] | None = None,
    *,
    is_cast: bool = False,
    tries: Sequence[float] = (1,),
) -> Callable[[F], F]:
    """Make a method of a `Client`, which needs no body, send its arguments.

    Agents may send it only if it has `speaks_for`, which takes the same arguments. A call that
    gets no reply is sent once for each of the `tries`, which are shares of the client's timeout.
    """

    def declare(declaration: F) -> F:
        return cast(F, Method(declaration, speaks_for, is_cast, tries))

    return declare


class Client:
    def __init__(self, bus: Bus, address: Address, timeout: float) -> None:
        self._bus, self._address, self._timeout = bus, address, timeout

    @classmethod
    def methods(cls) -> dict[str, "Method"]:
        return {name: each for name, each in vars(cls).items() if isinstance(each, Method)}

    @classmethod
    def handlers(cls, **functions: Callable[..., Any]) -> dict[str, Handler]:
        """For `Bus.listen`. Each function has the name and the parameters of its method."""
        return {name: cls.methods()[name].served_by(each) for name, each in functions.items()}

    def _send(self, method: "Method", /, *args: Any, **kwargs: Any) -> Any:
        message = method.message(*args, **kwargs)
        if method.is_cast:
            return self._bus.cast(self._address, method.name, message)
        for share in method.tries[:-1]:
            with suppress(NoReply):
                return self._call(method, message, share * self._timeout)
        return self._call(method, message, method.tries[-1] * self._timeout)

    def _call(self, method: "Method", message: Arguments, timeout: float) -> Any:
        answer = self._bus.call(self._address, method.name, message, timeout)
        try:
            return msgspec.convert(answer, method.result)
        except msgspec.ValidationError as error:
            raise RemoteFailure(f"The answer to {method.name} is malformed: {error}") from None


class Method:
    """A message's body is the argument if there is one, or else an object of them by name."""

    def __init__(
        self,
        declaration: Callable[..., Any],
        speaks_for: Callable[..., SpeaksFor] | None,
        is_cast: bool,
        tries: Sequence[float],
    ) -> None:
        self.name, self.is_cast, self.tries = declaration.__name__, is_cast, tries
        self._speaks_for = speaks_for
        signature = inspect.signature(declaration)
        self.result = signature.return_annotation
        fields: list[Any] = [
            (p.name, p.annotation, msgspec.NODEFAULT if p.default is p.empty else p.default)
            for p in list(signature.parameters.values())[1:]
        ]
        self._is_bare = len(fields) == 1
        self._body: Any = fields[0][1] if self._is_bare else msgspec.defstruct(self.name, fields)

    def __get__(self, client: Client | None, _owner: type) -> Any:
        return self if client is None else partial(client._send, self)

    def message(self, *args: Any, **kwargs: Any) -> Arguments:
        [body] = [*args, *kwargs.values()] if self._is_bare else [self._body(*args, **kwargs)]
        return {"body": msgspec.to_builtins(body)}

    def served_by(self, function: Callable[..., Any]) -> Handler:
        is_abstract = self._body in (Command, CommandResult)
        expected = self._body.of_any_kind() if is_abstract else self._body

        def handle(message: Arguments) -> Any:
            try:
                body = msgspec.convert(message.get("body"), expected)
            except msgspec.ValidationError as error:
                raise Invalid(f"The message is malformed: {error}") from None
            args = (body,) if self._is_bare else msgspec.structs.astuple(body)
            if sender := message.get(SENDER):
                self._check(sender, args)
            return msgspec.to_builtins(function(*args))

        return handle

    def _check(self, sender: Sender, args: Sequence[Any]) -> None:
        if self._speaks_for is None:
            raise NotAllowed("only controllers may send it")
        hosts, agent = self._speaks_for(*args)
        if agent not in (None, sender.agent):
            raise NotAllowed(f"it speaks for the agent {agent!r:.300}")
        for host in hosts:
            if sender.agent_of(host) != sender.agent:
                raise NotAllowed(
                    f"it speaks for the host {host!r:.300}, which is not that agent's. To give an "
                    "agent hosts of other names, use `hostler keys issue AGENT --serves HOST...`"
                )
