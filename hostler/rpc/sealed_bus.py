"""A bus on which every message is sealed, bound to its sender, recipient, method and time.

A reply is bound to its call. docs/admin/encryption.md says what that protects against.
"""

import binascii
import itertools
import logging
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple, Protocol, TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct
from oslo_config.cfg import ConfigOpts

from hostler.auth.message_keys import CONTROLLER, AgentKeys, ControllerKeys
from hostler.model.errors import HostlerError, Invalid, Unavailable
from hostler.rpc.bus import (
    SENDER,
    Address,
    Arguments,
    Bus,
    Dropped,
    Handler,
    Listener,
    NotAllowed,
    Refused,
    RemoteFailure,
    Repeated,
    Sender,
    failure_of,
    to_json,
)

LOG = logging.getLogger(__name__)

# How far the time in a message may be from its receiver's, by waiting or by their clocks.
MAX_AGE_SECONDS = 120.0

_NONCE_BYTES = 12
_BUCKET_SECONDS = 10

_cipher = lru_cache(maxsize=1024)(AESGCM)

T = TypeVar("T")

_MAX_NAME_LENGTH = 255
_WARNINGS_PER_SECOND = 20
# An agent whose clock is further off than this goes by the controllers' time.
_CLOCK_TOLERANCE_SECONDS = 10.0


@cache
def _nonces() -> Iterator[int]:
    """Counted from a random start: random nonces would limit a key to 2**32 messages."""
    return itertools.count(secrets.randbits(8 * _NONCE_BYTES - 1))


os.register_at_fork(after_in_child=_nonces.cache_clear)


class Sealed(NamedTuple):
    text: str
    nonce: bytes


class Opened(NamedTuple):
    content: bytes
    nonce: bytes
    key: bytes


def seal(key: bytes, content: bytes, context: bytes) -> Sealed:
    """The context is not sent. Only a receiver that has the same one can open the result."""
    nonce = next(_nonces()).to_bytes(_NONCE_BYTES)
    box = nonce + _cipher(key).encrypt(nonce, content, context)
    return Sealed(binascii.b2a_base64(box, newline=False).decode(), nonce)


def unseal(keys: Iterable[bytes], text: Any, context: bytes) -> Opened | None:
    """None if it was not sealed with one of these keys, for this context."""
    try:
        box = binascii.a2b_base64(text)
    except (TypeError, ValueError):
        return None
    nonce, ciphertext = box[:_NONCE_BYTES], box[_NONCE_BYTES:]
    for key in keys if ciphertext else ():
        try:
            return Opened(_cipher(key).decrypt(nonce, ciphertext, context), nonce, key)
        except InvalidTag:
            continue
    return None


class ReplayCache:
    """Remembers each message until its age alone would refuse it."""

    def __init__(self) -> None:
        self._buckets: dict[int, set[bytes]] = {}
        self._lock = threading.Lock()

    def is_new(self, message_id: bytes, sent_at: float, now: float) -> bool:
        number = int(sent_at // _BUCKET_SECONDS)
        with self._lock:
            if (seen := self._buckets.get(number)) is None:
                oldest = (now - MAX_AGE_SECONDS) // _BUCKET_SECONDS
                self._buckets = {n: each for n, each in self._buckets.items() if n >= oldest}
                seen = self._buckets[number] = set()
            if message_id in seen:
                return False
            seen.add(message_id)
            return True


class Keys(Protocol):
    name: str  # under which this service sends

    def shared_with(self, peer: str) -> tuple[bytes, ...]:
        """The first seals, and all open."""

    def agent_of(self, host: str) -> str: ...


class _Request(Struct, frozen=True, array_like=True):
    sent_at: float
    is_call: bool
    arguments: Arguments


class _Reply(Struct, frozen=True, array_like=True):
    sent_at: float
    result: Any = None
    failure: tuple[str, str] | None = None  # the kind of error, and its text


_decode_request = msgspec.json.Decoder(_Request).decode
_decode_reply = msgspec.json.Decoder(_Reply).decode


def for_controller(conf: ConfigOpts) -> Callable[[Bus], Bus]:
    """Reads the keys at once, so that a service that lacks them does not first await a broker."""
    return partial(SealedBus, keys=ControllerKeys(conf.identity.key_repository))


def for_agent(conf: ConfigOpts) -> Callable[[Bus], Bus]:
    return partial(SealedBus, keys=AgentKeys(conf.compute.key_file, conf.host))


class SealedBus:
    """An address with a server is that agent's. Any other is the controllers'."""

    def __init__(self, bus: Bus, keys: Keys, clock: Callable[[], float] = time.time) -> None:
        self._bus, self._keys, self._clock = bus, keys, clock
        self._offset = 0.0  # from this machine's clock to the controllers'
        self._seen = ReplayCache()
        self._warnings = _RateLimitedLog(clock)

    def cast(self, address: Address, method: str, arguments: Arguments) -> None:
        self._bus.cast(address, method, self._seal(address, method, arguments, False)[0])

    def cast_all(self, method: str, messages: Iterable[tuple[Address, Arguments]]) -> None:
        self._bus.cast_all(
            method, ((to, self._seal(to, method, each, False)[0]) for to, each in messages)
        )

    def call(self, address: Address, method: str, arguments: Arguments, timeout: float) -> Any:
        began = self._now()
        message, key, nonce = self._seal(address, method, arguments, True)
        try:
            answer = self._bus.call(address, method, message, timeout)
        except RemoteFailure as error:
            # Anyone may have written an unsealed failure, so it settles nothing.
            raise Refused(f"{error!s:.500}") from None
        opened = unseal([key], answer, _reply_context(nonce))
        reply = _decoded(_decode_reply, opened.content) if opened else None
        if reply is None:
            self._warnings.log("Dropped a reply to %s that %s did not seal", method, address)
            raise Unavailable(f"The reply to {method} was not sealed by {address}")
        if self._keys.name != CONTROLLER:
            self._follow_clock(reply.sent_at, began)
        match reply.failure:
            case None:
                return reply.result
            case (Refused.__name__, text):
                raise Refused(f"{address} refused {method}: {text}")
            case (Unavailable.__name__, text):
                raise Unavailable(text)
        raise RemoteFailure(f"{method} failed on {address}: {': '.join(reply.failure)}")

    def listen(self, address: Address, handlers: Mapping[str, Handler]) -> Listener:
        return self._bus.listen(
            address,
            {name: partial(self._receive, address, name, each) for name, each in handlers.items()},
        )

    def close(self) -> None:
        self._bus.close()

    def _now(self) -> float:
        return self._clock() + self._offset

    def _seal(
        self, address: Address, method: str, arguments: Arguments, is_call: bool
    ) -> tuple[Arguments, bytes, bytes]:
        sender = self._keys.name
        keys = self._keys.shared_with(address.server or CONTROLLER)
        if not keys:
            raise Invalid(f"{sender} has no key for {address}")
        content = to_json(_Request(self._now(), is_call, arguments))
        text, nonce = seal(keys[0], content, _context(sender, address, method))
        return {"from": sender, "sealed": text}, keys[0], nonce

    def _follow_clock(self, replied_at: float, began: float) -> None:
        """A wrong clock would mark the host down, and fencing would then end its guests."""
        # The reply was made between the call's start and now, so only the rest is the clock's.
        error = replied_at - min(max(replied_at, began), self._now())
        if abs(error) > _CLOCK_TOLERANCE_SECONDS:
            self._offset += error
            self._warnings.log(
                "This machine's clock is %.0f s %s the controllers'. Messages go by theirs; keep "
                "all clocks in step with NTP",
                abs(self._offset),
                "behind" if self._offset > 0 else "ahead of",
            )

    def _receive(self, address: Address, method: str, handler: Handler, message: Arguments) -> Any:
        sender = message.get("from")
        if not isinstance(sender, str) or len(sender) > _MAX_NAME_LENGTH:
            raise Dropped(self._log_drop(method, sender, "it is not sealed"))
        context = _context(sender, address, method)
        opened = unseal(self._keys.shared_with(sender), message.get("sealed"), context)
        if opened is None:
            raise Dropped(self._log_drop(method, sender, self._why_unopened(sender)))
        if (request := _decoded(_decode_request, opened.content)) is None:
            raise Dropped(self._log_drop(method, sender, "it is malformed"))

        now = self._now()
        result: Any = None
        failure: tuple[str, str] | None
        if stale := _why_stale(now - request.sent_at):
            failure = Refused.__name__, stale
        elif self._seen.is_new(opened.nonce + sender.encode(), request.sent_at, now):
            result, failure = self._handle(sender, method, handler, request)
        else:
            raise Repeated(self._log_drop(method, sender, "it is a copy of one that was handled"))
        if failure and failure[0] == Refused.__name__:
            self._log_drop(method, sender, failure[1])
        if not request.is_call:
            return None
        content = to_json(_Reply(self._now(), result, failure))
        return seal(opened.key, content, _reply_context(opened.nonce)).text

    def _handle(
        self, sender: str, method: str, handler: Handler, request: _Request
    ) -> tuple[Any, tuple[str, str] | None]:
        """A call's failure is returned, so that its text is sealed too."""
        agent = None if sender == CONTROLLER else Sender(sender, self._keys.agent_of)
        try:
            return handler(request.arguments | {SENDER: agent}), None
        except NotAllowed as why:
            return None, (Refused.__name__, str(why))
        except Exception as error:
            if not request.is_call:
                raise
            if not isinstance(error, HostlerError):
                LOG.exception("%s failed", method)
            return None, failure_of(error)

    def _why_unopened(self, sender: str) -> str:
        fix = (
            "copy [identity] key_repository to every controller"
            if sender == self._keys.name == CONTROLLER
            else "give the host a new key from `hostler keys issue`, and see that all controllers "
            "have the same [identity] key_repository"
        )
        return (
            "its seal does not open, so it is forged or misdirected, or its key is revoked or "
            f"out of date. For a key, {fix}"
        )

    def _log_drop(self, method: str, sender: Any, why: str) -> str:
        who = "a controller" if sender == CONTROLLER else f"{sender!r:.300}"
        self._warnings.log("Dropped %s sent in the name of %s: %.2000s", method, who, why)
        return why


def _why_stale(age: float) -> str | None:
    if age > MAX_AGE_SECONDS:
        return (
            f"it was sealed {age:.0f} s ago, and the limit is {MAX_AGE_SECONDS:g} s. Either it "
            "waited that long in a queue, or the sender's clock is behind the receiver's"
        )
    if age < -MAX_AGE_SECONDS:
        return (
            f"the sender's clock is {-age:.0f} s ahead of the receiver's, and the limit is "
            f"{MAX_AGE_SECONDS:g} s"
        )
    return None


def _decoded(decode: Callable[[bytes], T], content: bytes) -> T | None:
    try:
        return decode(content)
    except (msgspec.DecodeError, ValueError, RecursionError):
        return None


def _context(sender: str, to: Address, method: str) -> bytes:
    return msgspec.json.encode((sender, to.topic, to.server, to.version, method))


def _reply_context(nonce: bytes) -> bytes:
    return b"reply to " + nonce


class _RateLimitedLog:
    """Whoever can write to a queue must not be able to fill the log's disk."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._second = self._count = 0

    def log(self, message: str, *values: object) -> None:
        if (second := int(self._clock())) != self._second:
            if (skipped := self._count - _WARNINGS_PER_SECOND) > 0:
                LOG.warning("%d more dropped messages were not logged", skipped)
            self._second, self._count = second, 0
        self._count += 1
        if self._count <= _WARNINGS_PER_SECOND:
            LOG.warning(message, *values)
