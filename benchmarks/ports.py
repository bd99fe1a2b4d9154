"""What a port, a rule and a page cost with 50,000 ports stored, against 500.

All ports are made through the API. The two ledgers are asked in turn.
"""

import gc
import json
import multiprocessing
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any

from benchmarks import services
from benchmarks.api import Api, Work, cpu_ms, elapsed_ms, in_turn
from benchmarks.figures import Figure, Plan, at_most
from benchmarks.ovn import full_sync, options_for, require_ports, servers_cpu_ms, writer_on
from conductor.api.network.collection import MOST_IN_BULK
from hostler.conf.options.networking import QUOTA
from hostler.model.quotas import UNLIMITED
from hostler.runtime.green import GC_THRESHOLD

_NETWORK = "/network/v2.0"
_GUESTS_PORTS = 3


class Store(Api):
    """Each project has `each` ports, on a network of its own and in its default group.

    The member's project is the last. It shares its network with a guest, who has a few ports.
    """

    def __init__(self, folder: Path, count: int, each: int, **sections: Any) -> None:
        super().__init__(folder, network_quota={o.dest: UNLIMITED for o in QUOTA}, **sections)
        self.stored = 0
        for number in range(count // each - 1):
            body = {"project": {"name": f"other-{number}"}}
            made = json.loads(self.call(self.admin, "POST", "/identity/v3/projects", body))
            self._fill(made["project"]["id"], each)
        self.port = self._fill(self.caller.project_id, each)
        self.guest, guest = self.add_account("guest", "member")
        sharing = {"object_type": "network", "action": "access_as_shared"}
        sharing |= {"object_id": self.port["network_id"], "target_tenant": guest.project_id}
        self._create(self.admin, "rbac-policies", rbac_policy=sharing)
        for _ in range(_GUESTS_PORTS):
            self.add_port(self.guest)
        self._rule_id: str | None = None
        self._protocols = cycle(["tcp", "udp"])

    def add_port(self, token: str) -> None:
        self._create(token, "ports", port={"network_id": self.port["network_id"]})
        self.stored += 1

    def change_rule(self) -> None:
        """Adds one and deletes the last, since a rule cannot be edited."""
        (group_id,), last = self.port["security_groups"], self._rule_id
        rule = {"security_group_id": group_id, "remote_group_id": group_id, "direction": "ingress"}
        rule["protocol"] = next(self._protocols)
        made = self._create(self.member, "security-group-rules", security_group_rule=rule)
        self._rule_id = made["id"]
        if last:
            self.call(self.member, "DELETE", f"{_NETWORK}/security-group-rules/{last}")

    def list_ports(self, token: str, query: str, expected: int) -> None:
        """The query may name the fields of the member's last port."""
        path = f"{_NETWORK}/ports?{query.format(**self.port)}"
        self.get(token, path, b'"mac_address"', expected)

    def _fill(self, project_id: str, count: int) -> Any:
        """Returns the last port."""
        owner = {"project_id": project_id}
        on = owner | {"network_id": self._create(self.admin, "networks", network=owner)["id"]}
        self._create(self.admin, "subnets", subnet=on | {"cidr": "10.0.0.0/16", "ip_version": 4})
        for first in range(0, count, MOST_IN_BULK):
            numbers = range(self.stored, self.stored + min(MOST_IN_BULK, count - first))
            made = self._create(
                self.admin, "ports", ports=[on | {"name": f"p{n}"} for n in numbers]
            )
            self.stored += len(made)
        return made[-1]

    def _create(self, token: str, path: str, **body: object) -> Any:
        (made,) = json.loads(self.call(token, "POST", f"{_NETWORK}/{path}", body)).values()
        return made


Case = Callable[[Store], object]

_CHANGES: dict[str, Case] = {
    "Creating a port": lambda s: s.add_port(s.member),
    "Changing a rule": Store.change_rule,
}


def _lists(page: int) -> dict[str, Case]:
    limit = f"limit={page}"
    on_network, in_group = "&network_id={network_id}", "&security_groups={security_groups[0]}"
    return {
        "A member's page": lambda s: s.list_ports(s.member, limit, page),
        "A member's page of a network": lambda s: s.list_ports(s.member, limit + on_network, page),
        "A member's page of a group": lambda s: s.list_ports(s.member, limit + in_group, page),
        "A member's search by name": lambda s: s.list_ports(s.member, "name={name}", 1),
        "A guest's few ports": lambda s: s.list_ports(s.guest, limit, _GUESTS_PORTS),
        "A guest's few ports on a network": lambda s: s.list_ports(
            s.guest, limit + on_network, _GUESTS_PORTS
        ),
        "An admin's page": lambda s: s.list_ports(s.admin, limit, page),
        "An admin's search by name": lambda s: s.list_ports(s.admin, "name={name}", 1),
    }


def on_one_network(plan: Plan) -> Iterator[Figure]:
    return _on_sqlite(plan, each=None)


def spread(plan: Plan) -> Iterator[Figure]:
    return _on_sqlite(plan, each=_page(plan))


def on_postgresql(plan: Plan) -> Iterator[Figure]:
    return _on_server(plan, "postgresql")


def on_mariadb(plan: Plan) -> Iterator[Figure]:
    return _on_server(plan, "mariadb")


def _on_sqlite(plan: Plan, each: int | None) -> Iterator[Figure]:
    """Requests cost CPU time, which leaves out the wait for the disk that both ledgers have."""
    with ExitStack() as held:
        stores = [_store(held, count, each or count) for count in _counts(plan)]
        centrals, writers = zip(*(writer_on(held, store.ledger) for store in stores), strict=True)
        for _ in range(plan.repeat):
            yield from _requests(plan, stores, cpu_ms)
            for writer in writers:
                writer.run()
            for name, change in _CHANGES.items():
                works = [
                    partial(_until_written, change, store, writer.run)
                    for store, writer in zip(stores, writers, strict=True)
                ]
                yield from _compared(plan, f"{name} until OVN has it", works, elapsed_ms)
                in_ovn = partial(servers_cpu_ms, centrals)
                yield from _compared(plan, f"{name}, CPU of ovsdb-server", works, in_ovn)
        require_ports(centrals[-1], stores[-1].stored)
        writers[-1].close()
        # In a process of its own, whose memory holds nothing else.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            url = stores[-1].conf.database.connection
            seconds, megabytes = pool.submit(full_sync, url, options_for(centrals[-1])).result()
        yield Figure(f"A new writer's full sync, {_counts(plan)[-1]:,} ports", seconds, "s")
        yield Figure("The most memory that the writer took", megabytes, "MiB")


def _on_server(plan: Plan, kind: services.Kind) -> Iterator[Figure]:
    """Requests cost elapsed time, since the database's work is another process's."""
    with ExitStack() as held:
        stores = [
            _store(held, n, n, database={"connection": held.enter_context(services.private(kind))})
            for n in _counts(plan)
        ]
        for _ in range(plan.repeat):
            yield from _requests(plan, stores, elapsed_ms)


def _counts(plan: Plan) -> tuple[int, int]:
    return plan.size((500, 50_000), (10, 50))


def _page(plan: Plan) -> int:
    return plan.size(100, 5)


def _store(held: ExitStack, count: int, each: int, **sections: Any) -> Store:
    gc.set_threshold(*GC_THRESHOLD)
    folder = Path(held.enter_context(tempfile.TemporaryDirectory()), "store")
    return held.enter_context(closing(Store(folder, count, each, **sections)))


def _requests(plan: Plan, stores: list[Store], ms: Callable[[Work], float]) -> Iterator[Figure]:
    for name, case in (_CHANGES | _lists(_page(plan))).items():
        yield from _compared(plan, name, [partial(case, store) for store in stores], ms)


def _until_written(change: Case, store: Store, write: Work) -> None:
    change(store)
    write()


def _compared(
    plan: Plan, name: str, works: Sequence[Work], ms: Callable[[Work], float]
) -> Iterator[Figure]:
    (few, many), (small, large) = _counts(plan), in_turn(works, ms)
    yield Figure(f"{name}, {many:,} ports stored", large, "ms")
    yield Figure(f"{name}, against {few:,}", large / small, "times", at_most(2))
