"""Deleting an image. Its data stays for as long as a server was made from it."""

from msgspec.structs import replace

from conductor.images.store import find_image
from hostler.ledger import images
from hostler.ledger.images import files as image_files
from hostler.ledger.session import Transaction
from hostler.model.errors import Forbidden
from hostler.model.images import ImageStatus


def delete_image(tx: Transaction, image_id: str) -> None:
    image = find_image(tx, image_id)
    if image.protected:
        raise Forbidden(f"Image {image_id} is protected, and so cannot be deleted.")
    images.save(tx, replace(image, status=ImageStatus.DELETED, properties={}, tags=()))
    image_files.retire_kept(tx, image_id)
