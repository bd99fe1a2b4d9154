"""What every resource of the Networking API has."""

from typing import Any, ClassVar, Self

from msgspec import Struct
from msgspec.structs import replace


class Resource(Struct, frozen=True, kw_only=True):
    kind: ClassVar[str]  # its name in the API, in quotas and in the change log

    id: str
    project_id: str
    name: str = ""
    description: str = ""
    tags: tuple[str, ...] = ()
    created_at: float
    updated_at: float
    revision_number: int = 1

    def revised(self, now: float, **changes: Any) -> Self:
        return replace(self, updated_at=now, revision_number=self.revision_number + 1, **changes)
