"""What lets a client send a request again without having it carried out twice."""

from msgspec import Struct

from hostler.model.errors import HostlerError

KEPT_SECONDS = 24 * 3600.0


class IdempotencyKey(Struct, frozen=True):
    """Two digests."""

    id: str  # of the project, the user and the client's key
    fingerprint: str  # of what was asked


class StoredReply(Struct, frozen=True, kw_only=True):
    id: str
    fingerprint: str
    answer: dict[str, str]  # the ids of what was made
    created_at: float
    project_id: str | None = None


class Repeated(HostlerError):
    """The request has been carried out before, and nothing was done this time."""

    def __init__(self, answer: dict[str, str]) -> None:
        super().__init__("This request has already been accepted.")
        self.answer = answer
