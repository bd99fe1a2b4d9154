"""Finding and cancelling leases for a caller, and saying when those that wait will start."""

from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from conductor.context import Context, read, walk
from conductor.lifecycle.actions import check_unlocked
from conductor.policy import READER, define
from hostler.ledger import leases
from hostler.ledger.servers import blockers
from hostler.ledger.session import Reader
from hostler.model.leases import IN_LINE, Estimate, Lease, LeaseState
from hostler.model.servers import Server, Spec

SHOW_RULE = define("os_compute_api:hostler:leases:show", READER)

_WAITING = IN_LINE | {LeaseState.RESERVED}


def search(
    context: Context, all_projects: bool, closed_too: bool, marker: str | None, most: int
) -> list[tuple[Lease, Estimate]]:
    project_id, user_id = context.listed_owner(SHOW_RULE, all_projects)

    def read_page(db: Reader, last: Lease | None, count: int) -> list[Lease]:
        after = last.id if last else marker
        return leases.page(db, project_id, closed_too, after, count, user_id)

    page = list(map(_lightened, islice(walk(context, read_page), most)))
    found = _estimates(context, page, explain=False)
    return [(lease, found.get(lease.id, Estimate())) for lease in page]


def get(context: Context, lease_id: str) -> Lease:
    with read(context) as db:
        lease = leases.get_many(db, [lease_id.lower()]).get(lease_id.lower())
    return context.authorized(lease, SHOW_RULE, f"Lease {lease_id}")


def servers_of(context: Context, lease: Lease) -> list[Server]:
    with read(context) as db:
        return leases.servers_of(db, [lease])[lease.id]


def cancel(context: Context, lease_id: str) -> None:
    lease = get(context, lease_id)
    for server in servers_of(context, lease):
        check_unlocked(server, context.is_admin)
    context.manager.leases.cancel(context.caller, lease.id)


def estimate(context: Context, lease: Lease, just_made: bool = False) -> Estimate:
    if lease.state is LeaseState.PENDING:
        return Estimate(waits_for="No scheduler has decided on it yet.")
    return _estimates(context, [lease], explain=True, optional=just_made).get(lease.id, Estimate())


def _estimates(
    context: Context, some: Sequence[Lease], explain: bool, optional: bool = False
) -> dict[str, Estimate]:
    if not (waiting := [lease for lease in some if lease.state in _WAITING]):
        return {}
    with read(context) as db:
        blocked = blockers.of_leases(db, waiting)
    ids = [lease.id for lease in waiting if lease.id not in blocked]
    found = context.manager.leases.estimates(ids, explain, optional)
    return found | {
        id_: Estimate(waits_for=blocker.message, blocked=True) for id_, blocker in blocked.items()
    }


def _lightened(lease: Lease) -> Lease:
    """Without what can be large, and is not listed: a whole page is held for its estimates."""
    flavor = replace(lease.spec.flavor, extra_specs={}, description=None)
    image = replace(lease.spec.image, properties={}, tags=())
    return replace(lease, spec=Spec(flavor=flavor, image=image))
