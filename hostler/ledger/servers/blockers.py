"""Whether a server may still start: its image and its project can change after it was accepted."""

from collections.abc import Collection

import sqlalchemy as sa

from hostler.ledger.images import ACCESS, names_image
from hostler.ledger.records import among, rows_for
from hostler.ledger.schema import HAS_TASK, images, projects, servers
from hostler.ledger.session import Reader
from hostler.model.images import Image, ImageStatus
from hostler.model.leases import Lease, LeaseState
from hostler.model.servers import PROJECT_DISABLED, Blocker, Server, State

_IMAGES = sa.select(*images.c["id", *ACCESS]).where(among(images.c.id))
# A project with no row is Keystone's.
_DISABLED = sa.select(projects.c.id).where(among(projects.c.id), projects.c.enabled == sa.false())
_UNBUILT = (LeaseState.PENDING, LeaseState.QUEUED, LeaseState.RESERVED)


def disabled_projects(db: Reader, project_ids: Collection[str]) -> set[str]:
    return {row[0] for row in rows_for(db, _DISABLED, project_ids)}


def of_images(db: Reader, some: Collection[Server | Lease]) -> dict[str, Blocker]:
    """By id, those whose image can give them no new disk."""
    rows = rows_for(db, _IMAGES, {each.spec.image.id for each in some})
    known = {row.id: Image(name=None, **row._asdict()) for row in rows}
    found = {}
    for each in some:
        image = each.spec.image
        # A repair may adopt a server whose image came after the backup, and so has no row.
        if image.id in known and (blocker := _of_image(image, each.project_id, known[image.id])):
            found[each.id] = blocker
    return found


def of_leases(db: Reader, some: Collection[Lease]) -> dict[str, Blocker]:
    """By id, those that wait and may not start. A suspended one needs no image."""
    asleep = [lease for lease in some if lease.state is LeaseState.SUSPENDED]
    unbuilt = [lease for lease in some if lease.state in _UNBUILT]
    disabled = disabled_projects(db, {lease.project_id for lease in asleep + unbuilt})
    found = {each.id: PROJECT_DISABLED for each in asleep + unbuilt if each.project_id in disabled}
    return found | of_images(db, unbuilt)


def unbuilt_servers(db: Reader, blocker_id: str) -> list[str]:
    """Those of this image or project that are being built or moved.

    If it is a deleted image, those that wait for a lease too.
    """
    under_way = HAS_TASK
    if any(row.status is ImageStatus.DELETED for row in rows_for(db, _IMAGES, [blocker_id])):
        under_way |= servers.c.state == State.BUILDING
    theirs = (servers.c.project_id == blocker_id) | names_image(servers.c.spec, blocker_id)
    return sorted(db.scalars(sa.select(servers.c.id).where(under_way, theirs)))


def _of_image(accepted: Image, project_id: str, present: Image) -> Blocker | None:
    status = present.status
    if status is ImageStatus.DELETED:
        return Blocker(f"its image {accepted.id} was deleted", final=True)
    if status is not ImageStatus.ACTIVE:
        return Blocker(f"its image {accepted.id} is {status}")
    # If it was not open to the project even then, an admin chose it.
    if accepted.is_open_to(project_id) and not present.is_open_to(project_id):
        return Blocker(f"its image {accepted.id} is no longer open to its project")
    return None
