"""What keeps a server from starting, whatever room there is."""

from msgspec import Struct


class Blocker(Struct, frozen=True):
    cause: str  # a clause for the owner, such as "its project is disabled"
    final: bool = False  # nothing can lift it

    @property
    def message(self) -> str:
        """About a lease."""
        return f"It cannot start: {self.cause}."


PROJECT_DISABLED = Blocker("its project is disabled")
