"""Ways to take out the guards of shelving."""

from unittest import mock

from msgspec.structs import replace

from conductor.images import store
from conductor.lifecycle import shelving, table
from conductor.servers import commands
from hostler.model.servers import Task
from hostler.model.tasks import ResultStatus


def _every_image_counts_as_whole():
    row = table._TABLE[Task.SHELVING_IMAGE]

    def believe(server, result, ctx):
        ctx = replace(ctx, whole_images=frozenset(server.shelf.images.values()))
        return row.finished(server, replace(result, status=ResultStatus.DONE), ctx)

    return mock.patch.dict(table._TABLE, {Task.SHELVING_IMAGE: row._replace(finished=believe)})


def _a_shelved_image_may_be_deleted():
    return mock.patch.object(store, "check_not_shelved", lambda _: None)


def _an_unshelve_gets_fresh_disks():
    def nothing_saved(_sources, _db, making):
        return {server.id: None for server in making}

    return mock.patch.object(commands.ImageSources, "of_shelves", nothing_saved)


def _an_unshelve_fails_like_a_boot():
    return mock.patch.object(shelving, "_as_unshelve", lambda step: step)


WITHOUT = {
    "whole-images": _every_image_counts_as_whole,
    "held-images": _a_shelved_image_may_be_deleted,
    "saved-disks": _an_unshelve_gets_fresh_disks,
    "failed-unshelves": _an_unshelve_fails_like_a_boot,
}
