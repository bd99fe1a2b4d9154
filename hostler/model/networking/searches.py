"""What a list of networks, ports or the like asks of the ledger."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct


class Search(Struct, frozen=True, kw_only=True):
    """A resource must meet every condition."""

    filters: Mapping[str, Sequence[Any]] = {}  # a field, and the values that it may have
    all_tags: Sequence[str] = ()
    any_tag: Sequence[str] = ()
    not_all_tags: Sequence[str] = ()
    no_tag: Sequence[str] = ()
    changed_since: float | None = None
    order: Sequence[tuple[str, bool]] = (("id", False),)  # a field, and whether it descends
