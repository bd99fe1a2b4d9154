"""Images that await a server's disk, against the tasks that are to send it."""

from collections.abc import Iterator

from conductor.audit.violations import Violation, violation
from hostler.ledger.audit import Rows


def check(rows: Rows) -> Iterator[Violation]:
    """A task that takes too long is another check's, and so are the images of a shelve."""
    filled = {s.snapshot.image_id for s in rows.servers.values() if s.task and s.snapshot}
    for image in rows.unfinished_images:
        if image.id not in filled:
            message = (
                f"Image {image.id} is {image.status}, and server {image.snapshot_of} "
                "has no task that would give it its data."
            )
            yield violation(
                "snapshot-stranded", message, [image.snapshot_of], project=image.project_id
            )
