"""An image as it appears on the wire."""

from conductor.api.framework import wire
from conductor.api.framework.routes import Json
from conductor.api.image.lookup import ALL
from hostler.model.images import Image


def view(image: Image) -> Json:
    data = image.data
    return {
        **image.properties,
        "id": image.id,
        "name": image.name,
        "status": image.status.value,
        "visibility": "public" if image.public else "private",
        "owner": image.project_id,
        "protected": image.protected,
        "os_hidden": image.hidden,
        "tags": list(image.tags),
        "disk_format": image.disk_format,
        "container_format": image.container_format,
        "min_disk": image.min_disk_gb,
        "min_ram": image.min_memory_mb,
        "size": data and data.size,
        "virtual_size": data and data.virtual_size,
        "checksum": data and data.md5,
        "os_hash_algo": data and "sha512",
        "os_hash_value": data and data.sha512,
        "created_at": wire.iso_time(image.created_at),
        "updated_at": wire.iso_time(image.updated_at or image.created_at),
        "self": f"{ALL}/{image.id}",
        "file": f"{ALL}/{image.id}/file",
        "schema": "/v2/schemas/image",
    }
