"""Reading a flavor's extra specs and an image's properties."""

from hostler.model.flavors import Flavor
from hostler.model.images import Image
from hostler.model.needs import Needs


def needs_of(flavor: Flavor, image: Image) -> Needs:
    return Needs()
