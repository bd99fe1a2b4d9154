"""Ways to take out the guards of snapshots."""

from unittest import mock

from conductor.servers.snapshots import SnapshotService
from hostler.ledger.images import snapshots


def _an_image_outlasts_its_task():
    save = snapshots.save
    return mock.patch.object(snapshots, "save", lambda tx, changed, _: save(tx, changed, ()))


def _no_result_rotates():
    return mock.patch.object(SnapshotService, "rotate", lambda *_: None)


WITHOUT = {"unfinished-images": _an_image_outlasts_its_task, "rotation": _no_result_rotates}
