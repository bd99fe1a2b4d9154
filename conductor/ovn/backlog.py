"""The resources that are waiting to be written."""

from collections import OrderedDict
from collections.abc import Iterable

from conductor.ovn.rows import Key

# In the place of a project, for the work of a full sync: every project waits for it, or none does.
FOR_ALL, FOR_NONE = "*", "-"


class Backlog:
    """Projects take turns, and each one's changes stay in order.

    With each key goes a time: all that its project changed before then came earlier in the queue.
    """

    def __init__(self) -> None:
        self._queues: dict[str, OrderedDict[Key, float]] = {}  # in the order of their turns

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def add(self, project_id: str, keys: Iterable[Key], since: float) -> None:
        for key in keys:
            self._queues.setdefault(project_id, OrderedDict()).setdefault(key, since)

    def add_first(self, project_id: str, keys: Iterable[Key], since: float) -> None:
        since = min(since, self.behind().get(project_id, since))
        for key in keys:
            queue = self._queues.setdefault(project_id, OrderedDict())
            queue[key] = since
            queue.move_to_end(key, last=False)

    def take(self, most: int) -> dict[Key, float]:
        taken: dict[Key, float] = {}
        while self._queues and len(taken) < most:
            project_id = next(iter(self._queues))
            queue = self._queues.pop(project_id)
            key, since = queue.popitem(last=False)
            taken[key] = min(since, taken.get(key, since))
            if queue:
                self._queues[project_id] = queue
        return taken

    def has_full_sync(self) -> bool:
        return FOR_ALL in self._queues or FOR_NONE in self._queues

    def behind(self) -> dict[str, float]:
        return {project: next(iter(queue.values())) for project, queue in self._queues.items()}
