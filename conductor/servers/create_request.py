"""A request for servers."""

from msgspec import Struct

from hostler.model.flavors import Flavor
from hostler.model.idempotency_keys import IdempotencyKey
from hostler.model.identity import Caller
from hostler.model.leases import Terms
from hostler.model.needs import Hints
from hostler.model.networks import Address
from hostler.model.servers import Labels


class CreateRequest(Struct, frozen=True, kw_only=True):
    """Its shape has been checked, and what it refers to has not."""

    caller: Caller
    name: str
    flavor_id: str
    image_id: str | None  # None only in a dry run
    min_count: int = 1
    max_count: int = 1
    group_id: str | None = None
    availability_zone: str | None = None
    hints: Hints = Hints()
    networks: tuple[str, ...] = ()  # ids
    fixed_ips: tuple[Address | None, ...] = ()  # if any, one for each of the networks
    key_name: str | None = None
    user_data: bytes | None = None
    hostname: str | None = None  # if None, made from the name
    labels: Labels = Labels()
    tags: tuple[str, ...] = ()
    terms: Terms | None = None  # make a lease of `max_count` servers, which `min_count` equals
    keeps_errors: bool = False  # as in `Lease`
    own_flavor: Flavor | None = None  # for a lease, in place of a stored one; it has `flavor_id`
    request_key: IdempotencyKey | None = None
    # What policy says of the caller.
    by_admin: bool = False
    may_use_zero_disk: bool = False
