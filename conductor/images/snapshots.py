"""The images that are made from servers: their records, and the rotation of backups."""

from collections.abc import Mapping

from oslo_config.cfg import ConfigOpts

from hostler.ledger import images
from hostler.ledger.images import search
from hostler.ledger.session import Reader, Transaction
from hostler.model.errors import OverQuota
from hostler.model.images import Image, ImageStatus
from hostler.model.searches import ImageSearch
from hostler.model.servers import Server, Snapshot

# These describe the data of the server's image, or how that image came to be.
_NEVER_INHERITED = ("img_signature", "cinder_encryption_key_", "os_glance", "backup_type")


def image_of(
    conf: ConfigOpts,
    server: Server,
    *,
    image_id: str,
    name: str,
    user_id: str,
    now: float,
    backup_type: str | None = None,
    metadata: Mapping[str, str] = {},
) -> Image:
    """A private image of the server's project, which only the server's host can give its data."""
    base, dropped = server.spec.image, conf.non_inheritable_image_properties
    properties = {
        key: text
        for key, text in base.properties.items()
        if key not in dropped and not key.startswith(_NEVER_INHERITED)
    }
    properties |= {
        "instance_uuid": server.id,
        "base_image_ref": base.id,
        "image_type": "snapshot" if backup_type is None else "backup",
        "image_location": "snapshot",
        "owner_id": server.project_id,
        "user_id": user_id,
        **metadata,
    }
    if backup_type is not None:
        properties["backup_type"] = backup_type
    return Image(
        id=image_id,
        name=name,
        project_id=server.project_id,
        public=False,
        status=ImageStatus.QUEUED,
        disk_format=None,  # the host's upload names it
        min_disk_gb=max(base.min_disk_gb, server.spec.flavor.root_gb),
        min_memory_mb=base.min_memory_mb,
        properties=properties,
        snapshot_of=server.id,
        created_at=now,
    )


def add(conf: ConfigOpts, tx: Transaction, image: Image) -> None:
    """Call it in the transaction that gives the image's server its `snapshot`."""
    most = conf.images.max_per_project
    if images.count_of_project(tx, image.project_id) >= most:
        raise OverQuota(f"A project may have {most} images ([images] max_per_project).")
    images.add(tx, image)


def expired_backups(db: Reader, server: Server, newest: Snapshot) -> list[str]:
    """Those that `newest` pushes out. None goes unless that one is whole."""
    made = images.get_many(db, [newest.image_id]).get(newest.image_id)
    if newest.rotation is None or newest.backup_type is None or made is None or made.data is None:
        return []
    series = ImageSearch(
        choices=[("project_id", [server.project_id])],
        properties=[
            ("image_type", "backup"),
            ("instance_uuid", server.id),
            ("backup_type", newest.backup_type),
        ],
        order=[("created_at", True), ("id", True)],
    )
    whole = [(image.id, image.protected) for image in search.find(db, series) if image.data]
    # Its time is from one conductor's clock, which may be behind that of an earlier backup.
    whole.sort(key=lambda each: each[0] != made.id)
    return [image_id for image_id, protected in whole[newest.rotation :] if not protected]
