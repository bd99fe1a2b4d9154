"""Nova's six requests about metadata, which are alike for a server and an image."""

from collections.abc import Callable
from typing import NamedTuple

from conductor.api.framework.routes import Json, Request
from hostler.model.errors import NotFound, bad_field

Metadata = dict[str, str]


class MetadataHandlers(NamedTuple):
    """Both functions take the request, and the rest of its path's parameters as keywords."""

    noun: str
    read: Callable[..., Metadata]
    change: Callable[..., Metadata]  # also takes `change`, a function of the old metadata

    def show(self, request: Request, key: str | None = None, **owner: str) -> Json:
        metadata = self.read(request, **owner)
        if key is None:
            return {"metadata": metadata}
        return {"meta": {key: self._item(metadata, key)}}

    def merge(self, request: Request, **owner: str) -> Json:
        given = request.body["metadata"]
        return {"metadata": self.change(request, change=lambda old: old | given, **owner)}

    def replace(self, request: Request, **owner: str) -> Json:
        given = request.body["metadata"]
        return {"metadata": self.change(request, change=lambda _: given, **owner)}

    def set_item(self, request: Request, key: str, **owner: str) -> Json:
        item = request.body["meta"]
        if list(item) != [key]:
            raise bad_field("meta", "one item, with the key that the path names")
        self.change(request, change=lambda old: old | item, **owner)
        return {"meta": item}

    def delete_item(self, request: Request, key: str, **owner: str) -> None:
        def without_item(old: Metadata) -> Metadata:
            self._item(old, key)
            return {name: value for name, value in old.items() if name != key}

        self.change(request, change=without_item, **owner)

    def _item(self, metadata: Metadata, key: str) -> str:
        if key not in metadata:
            raise NotFound(f"The {self.noun} has no metadata item {key}.")
        return metadata[key]
