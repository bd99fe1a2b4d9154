"""The files that the image store may hold."""

import sqlalchemy as sa

from hostler.ledger.records import Records, given
from hostler.ledger.schema import image_files, images
from hostler.ledger.session import Reader, Transaction
from hostler.model.images import FileState, ImageFile

_RECORDS = Records(image_files, ImageFile)
_FILE = image_files.c


def begin(tx: Transaction, file_id: str, image_id: str, most: int) -> None:
    new = ImageFile(
        id=file_id, image_id=image_id, state=FileState.UPLOADING, size=most, renewed_at=tx.now
    )
    _RECORDS.add(tx, new)


def advance(tx: Transaction, file_id: str, state: FileState) -> bool:
    """Renew or end an upload. False if it has already ended."""
    uploading = _FILE.id == file_id, _FILE.state == FileState.UPLOADING
    return bool(tx.update(image_files, *uploading, state=state, renewed_at=tx.now))


def set_size(tx: Transaction, file_id: str, size: int) -> None:
    tx.update(image_files, _FILE.id == file_id, size=size)


def bytes_of_project(db: Reader, project_id: str | None) -> int:
    """With its uploads, and those of its deleted images that are still stored."""
    query = sa.select(sa.func.sum(_FILE.size)).where(
        _FILE.image_id == images.c.id, images.c.project_id == project_id
    )
    return int(db.execute(query).scalar() or 0)


def retire_kept(tx: Transaction, image_id: str) -> None:
    kept = image_files.update().where(_FILE.image_id == image_id, _FILE.state == FileState.KEPT)
    tx.execute(kept.values(state=FileState.RETIRED))


def silent_since(db: Reader, before: float) -> list[ImageFile]:
    return _RECORDS.page(db, _FILE.renewed_at <= before, state=FileState.UPLOADING)


def in_state(db: Reader, state: FileState, image_id: str | None = None) -> list[ImageFile]:
    return _RECORDS.page(db, **given(state=state, image_id=image_id))


def forget(tx: Transaction, file_id: str) -> None:
    tx.delete(image_files, id=file_id)


def reject_uploads(tx: Transaction, image_id: str) -> None:
    uploading = _FILE.image_id == image_id, _FILE.state == FileState.UPLOADING
    tx.update(image_files, *uploading, state=FileState.REJECTED)
