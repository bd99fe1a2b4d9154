"""A packet, and the record of what became of it."""

from enum import StrEnum

from msgspec import Struct

from hostler.model.networking.addresses import Address
from hostler.model.networking.resources import Resource
from hostler.model.servers import Server

Subject = Resource | Server

_NOUNS = {"floatingip": "floating IP", "security_group_rule": "rule"}


class Protocol(StrEnum):
    TCP = "tcp"
    UDP = "udp"
    ICMP = "icmp"  # an echo request, of either family


class Outcome(StrEnum):
    PASSES = "passes"
    UNKNOWN = "unknown"  # it depends on what the caller may not see, or on a guest
    BLOCKED = "blocked"


class Packet(Struct):
    """Its addresses change on the way."""

    source: Address
    destination: Address
    protocol: Protocol
    port: int | None
    is_reply: bool = False

    @property
    def service(self) -> str:
        return "ping" if self.port is None else f"{self.protocol.upper()} port {self.port}"


class Hop(Struct, frozen=True):
    outcome: Outcome
    code: str
    kind: str | None
    id: str | None
    message: str
    fix: str | None = None  # a command. It holds ids and addresses, and never a user's text
    # The packet as it leaves this hop, if there is one.
    source: str | None = None
    destination: str | None = None
    is_reply: bool = False


class Stop(Exception):
    """The packet gets no further, as far as can be told."""

    def __init__(
        self, outcome: Outcome, code: str, subject: Subject | None, message: str, fix: str | None
    ) -> None:
        self.outcome, self.code, self.subject = outcome, code, subject
        self.message, self.fix = message, fix


def blocked(code: str, subject: Subject | None, message: str, fix: str | None = None) -> Stop:
    return Stop(Outcome.BLOCKED, code, subject, message, fix)


def unknown(code: str, subject: Subject | None, message: str) -> Stop:
    return Stop(Outcome.UNKNOWN, code, subject, message, None)


class Trail:
    """What became of a packet for `address`. The last hop decides."""

    def __init__(self, address: Address | None) -> None:
        self.address = address
        self.packet: Packet | None = None
        self.hops: list[Hop] = []
        self.assumptions: list[str] = []
        self.goes_outside = False

    @property
    def outcome(self) -> Outcome:
        return self.hops[-1].outcome

    def passed(self, code: str, subject: Subject | None, message: str) -> None:
        self.add(Outcome.PASSES, code, subject, message)

    def stopped(self, stop: Stop) -> None:
        self.add(stop.outcome, stop.code, stop.subject, stop.message, stop.fix)

    def add(
        self,
        outcome: Outcome,
        code: str,
        subject: Subject | None,
        message: str,
        fix: str | None = None,
    ) -> None:
        kind, id_ = (_kind(subject), subject.id) if subject else (None, None)
        now = self.packet
        where = (str(now.source), str(now.destination), now.is_reply) if now else ()
        sentence = message[0].upper() + message[1:]
        self.hops.append(Hop(outcome, code, kind, id_, sentence, fix, *where))

    def assume(self, sentence: str) -> None:
        if sentence not in self.assumptions:
            self.assumptions.append(sentence)


def named(subject: Subject) -> str:
    kind = _kind(subject)
    name = getattr(subject, "floating_ip_address", subject.name) or subject.id
    return f"{_NOUNS.get(kind, kind.replace('_', ' '))} {name}"


def _kind(subject: Subject) -> str:
    return "server" if isinstance(subject, Server) else subject.kind
