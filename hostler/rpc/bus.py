"""What the RPC interfaces need from a broker."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Protocol

import msgspec

from hostler.model.errors import HostlerError, Invalid, Unavailable

Arguments = dict[str, Any]
Handler = Callable[[Arguments], Any]

# The argument that a sealed bus adds as it delivers: a Sender, or None for a controller.
SENDER = "sender"


class BrokerUnavailable(Unavailable):
    """The message could not be handed to the broker."""


class NoReply(Unavailable):
    """A call was sent and not answered in time. It may still be handled."""


class RemoteFailure(HostlerError):
    """The peer's handler raised, or the peer does not speak this method or version."""


class Dropped(HostlerError):
    """Raised by a handler that has already logged why it did not act."""


class Repeated(Dropped):
    """A copy of a message. It gets no reply, which could overtake the reply to the first."""


class NotAllowed(HostlerError):
    """The receiver's reason for not acting on a message."""


class Refused(Unavailable):
    """The peer did not accept this service's key, clock or release, or what it asked for."""


class Sender(NamedTuple):
    """The agent that sealed a message."""

    agent: str
    agent_of: Callable[[str], str]  # for any host, the agent that may speak for it


class Address(NamedTuple):
    """A queue. All listeners on one address share its messages."""

    topic: str
    version: str
    server: str | None = None
    # A listener is sent one message at a time, so that a frozen one keeps no more from its peers.
    prefetch_one: bool = False

    def __str__(self) -> str:
        return f"{self.topic} on {self.server}" if self.server else self.topic


class Listener(Protocol):
    def stop(self) -> None:
        """Take no more messages, and wait for the handlers that are running."""


class Bus(Protocol):
    """Messages may be lost, late or repeated. Arguments and results are JSON values."""

    def cast(self, address: Address, method: str, arguments: Arguments) -> None: ...

    def cast_all(self, method: str, messages: Iterable[tuple[Address, Arguments]]) -> None:
        """Many casts, each a message of its own, with one wait for the broker."""

    def call(self, address: Address, method: str, arguments: Arguments, timeout: float) -> Any: ...

    def listen(self, address: Address, handlers: Mapping[str, Handler]) -> Listener: ...

    def close(self) -> None: ...


def to_json(message: object) -> bytes:
    try:
        return msgspec.json.encode(message)
    except (TypeError, ValueError, RecursionError) as error:
        raise Invalid(f"The message cannot be written as JSON: {error}") from None


def failure_of(error: BaseException) -> tuple[str, str]:
    """The kind of error and its text, as a reply carries them."""
    kind = Unavailable if isinstance(error, Unavailable) else type(error)
    return kind.__name__, str(error)
