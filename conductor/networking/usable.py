"""The networks that the caller's project may use, whether or not the caller is an admin."""

from collections.abc import Collection, Iterator, Sequence

from conductor.context import Context, read, walk
from hostler.ledger.networking import networks, resources, search
from hostler.ledger.session import Condition, Reader
from hostler.model.errors import NotFound
from hostler.model.networking.networks import Access, Network
from hostler.model.networking.searches import Search


def list_networks(context: Context, accesses: Collection[Access]) -> Iterator[Network]:
    """Its own, and those that give it any of these kinds of access."""
    scopes = _scopes(context, accesses)

    def read_page(db: Reader, last: Network | None, most: int) -> Sequence[Network]:
        after = [last.id] if last else None
        found = search.page(db, resources.networks, Search(), (), scopes, after, most)
        return [network for network, _ in found]

    return walk(context, read_page)


def get_network(context: Context, accesses: Collection[Access], network_id: str) -> Network:
    with read(context) as db:
        network = resources.networks.get(db, network_id.lower())
        if network and search.is_in(db, resources.networks, network.id, _scopes(context, accesses)):
            return network
    raise NotFound(f"Network {network_id} could not be found.")


def _scopes(context: Context, accesses: Collection[Access]) -> list[Condition]:
    project_id = context.caller.project_id
    return [search.owned_by(resources.networks, project_id), *networks.scopes(project_id, accesses)]
