"""Images: what servers boot from."""

from msgspec import Struct


class Image(Struct, frozen=True, kw_only=True, omit_defaults=True):
    id: str
    name: str | None
    project_id: str | None = None
    public: bool = True
    disk_format: str = "raw"
    container_format: str = "bare"
    min_disk_gb: int = 0
    min_memory_mb: int = 0
    properties: dict[str, str] = {}
    created_at: float = 0.0
