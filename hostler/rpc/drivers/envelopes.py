"""What travels through a queue: one JSON document a line."""

import logging
from typing import Annotated, Any

import msgspec

from hostler.model.errors import Invalid
from hostler.rpc.bus import to_json
from hostler.rpc.drivers.broker import BATCH_SIZE, Message, Queue

LOG = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 16 * 1024 * 1024
UNREADABLE = (ValueError, msgspec.DecodeError, RecursionError)
_MAX_MERGED_BYTES = 1024 * 1024


class Request(msgspec.Struct, omit_defaults=True, frozen=True):
    message: dict[str, Any]
    context: dict[str, Any] = {}
    # A caller cannot have its reply written to a service's queue.
    reply_to: Annotated[str, msgspec.Meta(pattern=r"^reply-[0-9a-f]{32}\Z")] = ""
    call_id: int = 0
    # When the caller stops waiting, by the listener's clock, since the two may differ.
    deadline: float = 0


class Reply(msgspec.Struct, omit_defaults=True, frozen=True):
    call_id: int
    # The listener's time, from which the caller works out its next deadline.
    clock: float
    result: Any = None
    # The kind of error, and its text.
    failure: tuple[str, str] | None = None
    # The call came after its deadline, and was not run.
    expired: bool = False


_decode_request = msgspec.json.Decoder(Request).decode
decode_reply = msgspec.json.Decoder(Reply).decode


def decode_request(body: bytes) -> Request:
    if len(body) > MAX_MESSAGE_BYTES:
        raise ValueError(f"it is over the limit of {MAX_MESSAGE_BYTES} bytes")
    return _decode_request(body)


def encode(envelope: Request | Reply) -> bytes:
    body = to_json(envelope)
    if len(body) > MAX_MESSAGE_BYTES:
        raise Invalid(f"A message of {len(body)} bytes is over the limit of {MAX_MESSAGE_BYTES}")
    return body


def log_unreadable(queue: str, error: BaseException) -> None:
    LOG.warning(
        "Dropped an unreadable message from %s, perhaps from a service of another release: %.200s",
        queue,
        error,
    )


def merge(messages: list[Message]) -> list[Message]:
    """Join the casts and replies for each queue, and keep its order.

    A call stays a message of its own, so that the broker can expire it, and share calls out.
    """
    if len(messages) == 1:
        return messages
    groups: list[tuple[Message, list[bytes]]] = []
    unfinished: dict[Queue, tuple[list[bytes], int]] = {}
    for message in messages:
        queue, body, ttl = message
        bodies, size = unfinished.pop(queue, ([], 0))
        size += len(body)
        if ttl is not None or size > _MAX_MERGED_BYTES or len(bodies) in (0, BATCH_SIZE):
            bodies, size = [], len(body)
            groups.append((message, bodies))
        bodies.append(body)
        if ttl is None:
            unfinished[queue] = bodies, size
    return [first._replace(body=b"\n".join(bodies)) for first, bodies in groups]


def split(merged: bytes) -> list[bytes]:
    return merged.split(b"\n", BATCH_SIZE - 1)
