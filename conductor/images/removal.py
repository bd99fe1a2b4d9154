"""Deleting an image. Its data stays for as long as a server was made from it."""

from msgspec.structs import replace

from conductor.images.store import find_image
from conductor.lifecycle.terms import ImageDeleted
from conductor.transitions import Happening, Transitions
from hostler.ledger import image_files, images
from hostler.ledger.session import Transaction
from hostler.model.errors import Forbidden
from hostler.model.images import ImageStatus
from hostler.model.servers import Server


def delete_image(tx: Transaction, transitions: Transitions, image_id: str) -> list[Server]:
    """Returns the servers whose builds must be called off."""
    image = find_image(tx, image_id)
    if image.protected:
        raise Forbidden(f"Image {image_id} is protected, and so cannot be deleted.")
    images.save(tx, replace(image, status=ImageStatus.DELETED, properties={}, tags=()))
    image_files.retire_kept(tx, image_id)
    building = images.servers_building_from(tx, image_id)
    answers = transitions.apply(tx, [Happening(each, ImageDeleted()) for each in building])
    return [answer for answer in answers if isinstance(answer, Server)]
