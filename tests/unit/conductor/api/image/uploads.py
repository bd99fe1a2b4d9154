"""Images made through the API."""

from pathlib import Path

IMAGES = "/image/v2/images"


def create(client, **fields):
    """The path of a new, queued image."""
    body = {"name": "disk", "disk_format": "raw", "container_format": "bare"} | fields
    return f"{IMAGES}/{client.post(IMAGES, body, expect=201).json['id']}"


def upload(client, data, **fields):
    path = create(client, **fields)
    client.put(f"{path}/file", data, expect=204)
    return path


def id_of(path):
    return path.rpartition("/")[2]


def stored(api):
    """The contents of the store's files."""
    return sorted(file.read_bytes() for file in Path(api.conf.images.store_path).glob("*"))
