"""Watches the simulated hypervisors, and judges every moment of their history.

The kernel reports each guest's coming and going in one order for all hosts, so an overlap is seen
however short it is.
"""

import threading
from collections import Counter, defaultdict
from typing import NamedTuple

from inotify_simple import INotify, flags


class Change(NamedTuple):
    host: str
    server_id: str
    started: bool  # or else destroyed


class Watcher:
    """`changes` is complete once the block has ended."""

    def __init__(self, hypervisor_path, hosts):
        self.changes = []
        self._inotify, self._hosts = INotify(), {}
        for host in hosts:
            (folder := hypervisor_path / host).mkdir(parents=True, exist_ok=True)
            watch = self._inotify.add_watch(folder, flags.CREATE | flags.MOVED_TO | flags.DELETE)
            self._hosts[watch] = host
        self._stopping, self._overflowed = threading.Event(), False
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()
        self._note(self._inotify.read(timeout=0))
        self._inotify.close()
        assert not self._overflowed, "the kernel dropped some of the hypervisors' changes"

    def _watch(self):
        while not self._stopping.wait(0.1):
            self._note(self._inotify.read(timeout=0))

    def _note(self, events):
        for event in events:
            if event.mask & flags.Q_OVERFLOW:
                self._overflowed = True
            elif event.name and not event.name.startswith("."):
                started = not event.mask & flags.DELETE
                self.changes.append(Change(self._hosts[event.wd], event.name, started))


def judge(changes, expected, vcpus_of):
    """Yields what was ever wrong on the hypervisors. `vcpus_of` is by host."""
    hosts_of, members = defaultdict(set), defaultdict(set)
    used, starts = Counter(), Counter()
    for host, server_id, started in changes:
        if (server := expected.get(server_id)) is None:
            if started:
                yield f"{host} started {server_id}, which no request was answered with"
            continue
        peers = members[server.group]
        if not started:
            hosts_of[server_id].discard(host)
            peers.discard((server_id, host))
            used[host] -= server.vcpus
            continue
        starts[server_id] += 1
        if elsewhere := hosts_of[server_id] - {host}:
            yield f"{server_id} ran on {host} and {min(elsewhere)} at once"
        elif starts[server_id] > server.starts:
            yield f"{server_id} was started again on {host}"
        if host not in hosts_of[server_id]:
            hosts_of[server_id].add(host)
            used[host] += server.vcpus
        if used[host] > vcpus_of[host]:
            yield f"{server_id} took {host} to {used[host]} of {vcpus_of[host]} vCPUs"
        if server.group:
            taken = {where for peer, where in peers if peer != server_id}
            broken = {"anti-affinity": host in taken, "affinity": bool(taken - {host})}
            if broken.get(server.group.policy):
                yield f"{server_id} on {host} broke its group's {server.group.policy}"
            peers.add((server_id, host))
