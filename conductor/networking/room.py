"""What a project's quotas leave room for. A server's create asks this too."""

from collections import Counter
from collections.abc import Collection

from oslo_config.cfg import ConfigOpts

from hostler.ledger import quotas
from hostler.ledger.networking import resources
from hostler.ledger.session import Reader
from hostler.model.errors import OverQuota
from hostler.model.quotas import UNLIMITED


class Room:
    """What these projects may still make, for a batch of creates in one transaction.

    It reads their usage once, so it must be told of all that the batch adds.
    """

    def __init__(self, db: Reader, conf: ConfigOpts, project_ids: Collection[str]) -> None:
        self._defaults = conf.network_quota
        self._own = quotas.own_limits(db, project_ids)
        self._used = Counter(resources.usage(db, project_ids))

    def fit(
        self, project_id: str, kind: str, each: int, least: int, most: int, by_default: bool = True
    ) -> int:
        """How many items fit, from `least` to `most`, if each needs so many of the kind.

        Unless `by_default`, only a limit that was set for this very project counts.
        """
        default = self._defaults[kind] if by_default and project_id else UNLIMITED
        limit, used = self._own[project_id].get(kind, default), self._used[project_id, kind]
        if limit == UNLIMITED or not each:
            return most
        if used + least * each > limit:
            raise OverQuota(
                f"Quota exceeded for resources: ['{kind}']. {least * each} requested, and {used} "
                f"of {limit} already in use. This is the Networking API's quota {kind}."
            )
        return min(most, (limit - used) // each)

    def take(self, project_id: str, kind: str, count: int, by_default: bool = True) -> None:
        self.fit(project_id, kind, count, 1, 1, by_default)
        self._used[project_id, kind] += count
