"""Networks that the operator has declared."""

from msgspec import Struct


class Network(Struct, frozen=True):
    id: str
    name: str
