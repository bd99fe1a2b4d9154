"""The images that this host's guests boot from."""

from compute_agent.images.cache import ImageCache
from compute_agent.images.download import ImageError

__all__ = ["ImageCache", "ImageError"]
