"""Images: what servers boot from."""

from enum import StrEnum

from msgspec import Struct

DISK_FORMATS = ("raw", "qcow2")
# What keeps an image that has a name and no data off real hosts.
SIMULATED_ONLY = {"img_hv_type": "simulated"}


class ImageStatus(StrEnum):
    QUEUED = "queued"
    SAVING = "saving"
    ACTIVE = "active"
    DEACTIVATED = "deactivated"
    DELETED = "deleted"  # the row stays, so that the id never comes to mean other data


class ImageData(Struct, frozen=True, kw_only=True):
    """An upload that was accepted. It never changes."""

    file_id: str
    size: int
    virtual_size: int
    md5: str
    sha512: str


class Image(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    name: str | None
    project_id: str | None = None
    public: bool = True
    status: ImageStatus = ImageStatus.ACTIVE
    protected: bool = False
    hidden: bool = False
    tags: tuple[str, ...] = ()
    disk_format: str | None = "raw"
    container_format: str | None = "bare"
    min_disk_gb: int = 0
    min_memory_mb: int = 0
    properties: dict[str, str] = {}
    data: ImageData | None = None
    created_at: float = 0.0
    updated_at: float | None = None

    @property
    def least_disk_gb(self) -> int:
        """The smallest root disk that takes it."""
        return max(self.min_disk_gb, -(-self.data.virtual_size // 2**30) if self.data else 0)


class FileState(StrEnum):
    """Of a file in the image store."""

    UPLOADING = "uploading"
    REJECTED = "rejected"  # its upload failed
    KEPT = "kept"
    RETIRED = "retired"  # it goes once no server names it


class ImageFile(Struct, frozen=True, kw_only=True):
    id: str
    image_id: str
    state: FileState
    size: int  # until it is whole, the most that it may come to
    renewed_at: float
