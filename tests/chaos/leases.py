"""The leases of a run, and what is expected of them.

They have a small zone of their own, so that they queue and preempt while plain servers find room.
"""

import itertools
from collections import Counter
from dataclasses import dataclass, field

from hostler.cli.client import Refused
from hostler.cli.local.seed import IMAGE_NAMES

ZONE, HOSTS, HOST_VCPUS = "leases", 2, 4
PREFIX = "lease-"  # of their names, and so of their servers'
MOST_IN_A_WAVE = 16  # so that the line empties soon


@dataclass
class Expected:
    """One submission."""

    terms: dict
    id: str | None = None  # None if it was refused
    servers: list = field(default_factory=list)
    cancelled: bool = False


class LeaseUsers:
    """Threads share one."""

    def __init__(self, api, rng):
        self._api, self._rng = api, rng
        self.expected = {}  # by name
        self.endings = Counter()
        self._numbers, self._in_hand = itertools.count(1), []
        self._left = MOST_IN_A_WAVE

    def run_now(self):
        return self._submit("now", self._rng.choice((1, 2)))

    def queue(self):
        return self._submit("best_effort", 1)

    def queue_preemptible(self):
        """It holds its room until a reservation takes it, or the wave has ended."""
        return self._submit("best_effort", "unlimited", preemptible=True)

    def reserve(self):
        """One with no end cannot be missed, so it must start however long the faults last."""
        duration = self._rng.choice((1, "unlimited"))
        return self._submit(f"+00:00:0{self._rng.randint(1, 3)}", duration)

    def begin_wave(self):
        """Half of each host goes to a lease that a large reservation must preempt."""
        self._left = MOST_IN_A_WAVE
        self._submit("best_effort", "unlimited", preemptible=True, size=(HOSTS, HOST_VCPUS // 2))
        self._in_hand = []

    def cancel(self):
        if lease := self._take():
            self._cancel(lease)
        return lease

    def delete_a_server(self):
        if (lease := self._take()) and lease.servers:
            lease.cancelled = True  # if that was its last
            self._delete(f"/servers/{lease.servers[-1]}")
            return True
        return False

    def unended(self):
        """Cancel what has no end, once reservations have started. Returns all that were open."""
        found = self._list()
        due = [
            lease for lease in found if lease["kind"] == "reservation" and not lease["started_at"]
        ]
        for lease in found:
            if (
                lease["duration"] is None
                and lease not in due
                and not (due and lease["preemptible"])
            ):
                self._cancel(self.expected[lease["name"]])
        return found

    def wrong(self):
        """Once all are closed, yields what is not as the requests left it."""
        found = self._list(all="true")
        made = Counter(lease["name"] for lease in found)
        for name, due in self.expected.items():
            if made[name] > 1 or (due.id and not made[name]):
                yield f"{name} was submitted once, and made {made[name]} times"
        self.endings.clear()
        for lease in found:
            due, state = self.expected[lease["name"]], lease["state"]
            preempted = ", preempted" if lease["preemptions"] else ""
            self.endings[f"{lease['kind']}{preempted}, {state}"] += 1
            if not _may_end_so(lease, due):
                yield f"{lease['name']}, asked for as {due}, is {state}: {lease}"

    def _submit(self, start, duration, preemptible=False, size=None):
        self._left -= 1
        if self._left < 0:
            return None
        count, vcpus = size or (self._rng.randint(1, HOSTS), self._rng.choice((1, 2, 4, 4)))
        terms = {
            "name": f"{PREFIX}{next(self._numbers)}",
            "count": count,
            "start": start,
            "duration": duration,
            "preemptible": preemptible,
            "image": next(iter(IMAGE_NAMES)),
            "resources": {"vcpus": vcpus, "memory_mb": 64, "disk_gb": 1},
            "availability_zone": ZONE,
        }
        self.expected[terms["name"]] = due = Expected(terms)
        try:
            lease = self._api.compute("POST", "/leases", {"lease": terms})["lease"]
        except Refused as refusal:
            if refusal.status != 409 or start == "best_effort":
                raise
        else:
            due.id, due.servers = lease["id"], lease["servers"]
            self._in_hand.append(due)
        return due

    def _take(self):
        try:
            return self._in_hand.pop()
        except IndexError:
            return None

    def _cancel(self, lease):
        lease.cancelled = True
        self._delete(f"/leases/{lease.id}")

    def _delete(self, path):
        try:
            self._api.compute("DELETE", path)
        except Refused as refusal:
            if refusal.status not in (404, 409):  # it has ended, or an earlier try has done it
                raise

    def _list(self, **query):
        found = []
        while page := self._api.compute("GET", "/leases", **query)["leases"]:
            found += page
            query["marker"] = page[-1]["id"]
        return found


def _may_end_so(lease, due):
    if lease["preemptions"] and not due.terms["preemptible"]:
        return False
    return {
        "ended": due.id and lease["started_at"],
        "cancelled": due.cancelled,
        "refused": lease["kind"] != "best-effort" and not lease["started_at"] and lease["reason"],
        # Faults may outlast a reservation.
        "failed": lease["kind"] == "reservation" and lease["duration"] and not lease["started_at"],
    }.get(lease["state"])
