"""The whole API over a ledger of its own, token and policy included, but with no socket."""

import json
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random
from types import SimpleNamespace
from typing import Any, cast

import falcon.testing

from benchmarks.figures import CannotMeasure
from conductor.api.app import build_app
from conductor.manager import ConductorManager
from conductor.tasks.dispatch import Dispatcher
from hostler.auth.bootstrap import ensure_account
from hostler.auth.message_keys import ensure_root_keys
from hostler.cli.local.seed import prepared_ledger
from hostler.cli.local.settings import Account
from hostler.conf import defaults
from hostler.ledger.ledger import Ledger
from hostler.model.identity import Caller

Work = Callable[[], object]

_ROUNDS = 9


class Api:
    """`admin` and `member` are tokens. The ledger is a SQLite file, unless `sections` say not."""

    def __init__(self, folder: Path, **sections: Any) -> None:
        folder.mkdir()
        usual = {
            "database": {"connection": f"sqlite:///{folder / 'ledger.sqlite'}"},
            "identity": {"key_repository": str(folder / "keys")},
            "images": {"store_path": str(folder / "images")},
        }
        self.conf = defaults(**usual | sections)
        ensure_root_keys(folder / "keys")
        with prepared_ledger(self.conf):
            self.ledger = Ledger(self.conf.database.connection)
        dispatcher = cast(Dispatcher, SimpleNamespace(handlers={}))  # it sends nothing
        manager = ConductorManager(self.conf, self.ledger, dispatcher, Random(0))
        self._app = build_app(self.conf, self.ledger, manager)
        self.admin, _ = self.add_account("admin", "admin")
        self.member, self.caller = self.add_account("demo", "member")

    def close(self) -> None:
        self.ledger.close()

    def add_account(self, name: str, role: str) -> tuple[str, Caller]:
        """A user in a project of the same name, logged in."""
        account, domain = Account(name, "for a benchmark", name, role), {"id": "default"}
        ensure_account(self.ledger, *account)
        user = {"name": name, "password": account.password, "domain": domain}
        auth = {
            "identity": {"methods": ["password"], "password": {"user": user}},
            "scope": {"project": {"name": name, "domain": domain}},
        }
        answer = falcon.testing.simulate_post(
            self._app, "/identity/v3/auth/tokens", json={"auth": auth}
        )
        token = json.loads(answer.content)["token"]
        caller = Caller(
            user_id=token["user"]["id"],
            project_id=token["project"]["id"],
            roles=frozenset([role]),
            request_id="req-benchmark",
        )
        return answer.headers["X-Subject-Token"], caller

    def call(self, token: str, method: str, path: str, body: object = None) -> bytes:
        headers = {"X-Auth-Token": token, "OpenStack-API-Version": "compute 2.96"}
        answer = falcon.testing.simulate_request(
            self._app, method, path, headers=headers, json=body
        )
        if answer.status_code >= 300:
            raise CannotMeasure(f"{method} {path} gave {answer.status}: {answer.text[:300]}")
        return answer.content

    def get(self, token: str, path: str, item: bytes, expected: int) -> None:
        """The reply must have `item` so many times."""
        if (found := self.call(token, "GET", path).count(item)) != expected:
            raise CannotMeasure(f"GET {path} gave {found} of {expected}")


def cpu_ms(work: Work) -> float:
    return _ms(work, time.process_time)


def elapsed_ms(work: Work) -> float:
    return _ms(work, time.perf_counter)


def in_turn(works: Sequence[Work], ms: Callable[[Work], float] = cpu_ms) -> list[float]:
    """The median milliseconds of each. They take turns, since a machine's speed drifts."""
    rounds = [[ms(work) for work in works] for _ in range(_ROUNDS)]
    return [statistics.median(taken) for taken in zip(*rounds, strict=True)]


def _ms(work: Work, clock: Callable[[], float]) -> float:
    began = clock()
    work()
    return 1000 * (clock() - began)
