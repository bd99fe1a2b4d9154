"""Images: what servers boot from."""

from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

DISK_FORMATS = ("raw", "qcow2")
# What keeps an image that has no real data off real hosts.
SIMULATED_ONLY = {"img_hv_type": "simulated"}


class ImageStatus(StrEnum):
    QUEUED = "queued"
    SAVING = "saving"
    ACTIVE = "active"
    DEACTIVATED = "deactivated"
    DELETED = "deleted"  # the row stays, so that the id never comes to mean other data


class Visibility(StrEnum):
    PRIVATE = "private"
    SHARED = "shared"  # with its members
    COMMUNITY = "community"  # any project may use it, but lists show it only if asked
    PUBLIC = "public"


class MemberStatus(StrEnum):
    PENDING = "pending"
    ACCEPTED = "accepted"  # only then do the member's lists show the image
    REJECTED = "rejected"


class Member(Struct, frozen=True):
    """A project with which an image is shared. It may use the image whatever its status."""

    status: MemberStatus  # first, since searches look for it in the packed text
    created_at: float
    updated_at: float


class ImageData(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An upload that was accepted. It never changes."""

    file_id: str
    size: int
    virtual_size: int
    md5: str
    sha512: str
    simulated: bool = False  # a simulated host sent it in place of a disk


class Image(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    name: str | None
    project_id: str | None = None
    public: bool = True
    sharing: Visibility | None = None  # shared or community, for one that is not public
    members: dict[str, Member] | None = None  # by project. They count only while it is shared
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
    snapshot_of: str | None = None  # until it has its data: the server whose host is to send it
    shelf_of: str | None = None  # the shelved server whose disk it is, and which alone ends it
    created_at: float = 0.0
    updated_at: float | None = None

    @property
    def visibility(self) -> Visibility:
        return Visibility.PUBLIC if self.public else self.sharing or Visibility.PRIVATE

    def with_visibility(self, new: Visibility) -> "Image":
        sharing = new if new in (Visibility.SHARED, Visibility.COMMUNITY) else None
        return replace(self, public=new is Visibility.PUBLIC, sharing=sharing)

    def is_open_to(self, project_id: str) -> bool:
        if self.public or self.project_id == project_id or self.sharing is Visibility.COMMUNITY:
            return True
        return self.sharing is Visibility.SHARED and project_id in (self.members or ())

    def copy_for(self, project_id: str) -> "Image":
        """For a server of that project to keep, which need not know the other members."""
        if not self.members:
            return self
        own = self.members.get(project_id)
        return replace(self, members=own and {project_id: own})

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
