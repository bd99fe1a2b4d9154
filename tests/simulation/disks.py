"""Guests' disks. Each has an identity, so that a lost or outdated copy is noticed."""

import itertools
from collections import defaultdict
from typing import NamedTuple

from tests.support.virtual.kernel import Violation


class Disk(NamedTuple):
    identity: int  # new with each disk that is made from an image; a copy keeps it
    version: int = 0  # rises whenever a guest runs on it

    @classmethod
    def saved_in(cls, path):
        """From the file of a snapshot."""
        return cls(*map(int, path.read_text().split()[1:]))


class Disks:
    """The whole fleet's. A pool is a host's own storage, or that which several share."""

    def __init__(self):
        self.pools = defaultdict(dict)  # each by server id; a copy is here only once it is whole
        self.newest = {}  # by server id, what its owner expects to find
        self.fallbacks = {}  # by server id, where a cold move began and with what, until it is kept
        self.uploads = defaultdict(list)  # by image id, the data of each attempt at a snapshot
        self.rebuilds = {}  # by identity, the generation and the image of the rebuild that made it
        self.shelved = {}  # by server id, what it had when it was shelved
        self._identities = itertools.count(1)

    def make(self, pool, server_id):
        self.pools[pool][server_id] = self.newest[server_id] = Disk(next(self._identities))

    def origin(self, pool, server_id):
        """Both are None unless a rebuild made it."""
        disk = self.pools[pool].get(server_id)
        return self.rebuilds.get(disk and disk.identity, (None, None))

    def unpack(self, pool, server_id, path):
        """What the guest of an unshelve that was given up has written does not count."""
        self.pools[pool][server_id] = self.newest[server_id] = Disk.saved_in(path)

    def copy(self, server_id, source, destination):
        self.pools[destination][server_id] = self.pools[source][server_id]

    def keep_fallback(self, pool, server_id):
        """If both ends are lost, the move is undone with no word to either."""
        self.fallbacks[server_id] = pool, self.pools[pool][server_id]

    def is_outdated(self, pool, server_id):
        disk, newest = self.pools[pool][server_id], self.newest[server_id]
        behind = disk.identity == newest.identity and disk != newest
        return behind and self.fallbacks.get(server_id) != (pool, disk)

    def go_back(self, pool, server_id):
        """A revert gives up what was written since the copy, or a failed evacuation its disk."""
        self.newest[server_id] = self.pools[pool][server_id]

    def write(self, pool, server_id):
        disk = self.pools[pool].get(server_id)
        if disk is None or self.is_outdated(pool, server_id):
            raise Violation("guests run on their newest disk", f"{server_id} has {disk} on {pool}")
        written = Disk(disk.identity, disk.version + 1)
        self.pools[pool][server_id] = self.newest[server_id] = written

    def remove(self, pool, server_id):
        self.pools[pool].pop(server_id, None)
