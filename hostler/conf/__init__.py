"""Options, and the files that set them."""

from hostler.conf.loading import defaults, load

__all__ = ["defaults", "load"]
