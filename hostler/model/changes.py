"""The change feed's entries."""

from msgspec import Struct


class Change(Struct, frozen=True, omit_defaults=True):
    """What one revision touched. A reader fetches the named things afresh."""

    hosts: tuple[str, ...] = ()
    leases: tuple[str, ...] = ()
    blockers: tuple[str, ...] = ()  # ids of images and projects
