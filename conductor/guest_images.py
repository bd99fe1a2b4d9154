"""Tells agents where to fetch the images that their guests need."""

from collections.abc import Sequence

from oslo_config.cfg import ConfigOpts

from hostler.ledger.session import Reader
from hostler.model.guest_specs import ImageSource
from hostler.model.servers import Server


class ImageSources:
    def __init__(self, conf: ConfigOpts) -> None:
        self._conf = conf

    def of(self, db: Reader, making: Sequence[Server]) -> dict[str, ImageSource]:
        """By image id. An image with no data is left out."""
        return {}
