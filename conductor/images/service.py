"""What may be asked of images."""

from msgspec.structs import replace

from conductor.images.store import ImageStore, find_image
from conductor.servers.service import ServerService
from hostler.ledger import images
from hostler.ledger.images import files as image_files
from hostler.ledger.ledger import Ledger
from hostler.ledger.session import Transaction
from hostler.model.errors import Forbidden
from hostler.model.images import ImageStatus


class ImageService:
    def __init__(self, ledger: Ledger, store: ImageStore, servers: ServerService) -> None:
        self._ledger, self.store, self._servers = ledger, store, servers

    def delete(self, image_id: str) -> None:
        """Its data stays for as long as a server was made from it."""
        self._ledger.write(lambda tx: delete_image(tx, image_id))
        self._servers.call_off_builds(image_id)


def delete_image(tx: Transaction, image_id: str) -> None:
    image = find_image(tx, image_id)
    if image.protected:
        raise Forbidden(f"Image {image_id} is protected, and so cannot be deleted.")
    images.save(tx, replace(image, status=ImageStatus.DELETED, properties={}, tags=()))
    image_files.retire_kept(tx, image_id)
