"""The project that does little. It has processes of its own, so no load's client delays it."""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from multiprocessing.connection import Connection as Pipe
from typing import Any, NamedTuple

import msgspec

from benchmarks.figures import CannotMeasure
from benchmarks.load.connection import Connection
from benchmarks.load.session import Session

INTERVAL = 0.1
_LEAST_CREATES = 10
_MOST_AT_ONCE = 200
_PATIENCE = 120.0


class Create(NamedTuple):
    """What it makes again and again. It deletes each once that is ready."""

    service: str
    path: str
    key: str
    body: Callable[[int], object]  # given a count of those before it
    is_ready: Callable[[Any], bool]


class Creates(msgspec.Struct):
    seconds: list[float] = []  # from when each was due until it ended, well or not
    failures: list[str] = []  # a 503 or a 429 is one


def boot(server: object) -> Create:
    return Create("compute", "/servers", "server", partial(_same, server), _is_built)


def rule_in(group_id: str) -> Create:
    """It is ready once the API no longer says that it is on its way to OVN."""
    path, key = "/v2.0/security-group-rules", "security_group_rule"
    return Create("network", path, key, partial(_rule, group_id), _is_in_ovn)


@contextmanager
def creating(variables: Mapping[str, str], create: Create, creates: Creates) -> Iterator[None]:
    """One every `INTERVAL` during the block."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_keep_creating, args=(variables, create, theirs))
    with ours:
        with theirs:
            process.start()
        try:
            ours.recv()
            yield
            ours.send("stop")
            for seconds, failure in ours.recv():
                creates.seconds.append(seconds)
                creates.failures += [failure] if failure else []
        except EOFError:
            raise CannotMeasure("the neighbour's process ended with no figures") from None
        finally:
            process.kill()
            process.join()


def _keep_creating(variables: Mapping[str, str], create: Create, pipe: Pipe) -> None:
    made: list[Future[tuple[float, str | None]]] = []
    with closing(Session(variables)) as session, ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
        due = time.perf_counter()
        pipe.send("ready")
        while len(made) < _LEAST_CREATES or not pipe.poll():
            made.append(
                pool.submit(_timed, session.connect(create.service), create, len(made), due)
            )
            due += INTERVAL
            time.sleep(max(0.0, due - time.perf_counter()))
    pipe.send([each.result() for each in made])


def _timed(
    connection: Connection, create: Create, number: int, due: float
) -> tuple[float, str | None]:
    def call(method: str, path: str, body: bytes = b"") -> Any:
        answer = connection.request(method, path, body)
        if answer.status >= 300:
            raise CannotMeasure(f"{method} got {answer.status}: {answer.body[:200]!r}")
        return answer.body and msgspec.json.decode(answer.body)[create.key]

    with closing(connection):
        try:
            new = call("POST", create.path, msgspec.json.encode({create.key: create.body(number)}))
            path = f"{create.path}/{new['id']}"
            while True:
                if (waited := time.perf_counter() - due) > _PATIENCE:
                    raise CannotMeasure(f"it was still not ready after {_PATIENCE:g} s")
                time.sleep(max(0.002, waited / 10))
                if create.is_ready(shown := call("GET", path)):
                    break
            seconds = time.perf_counter() - due
            call("DELETE", path)
        except (CannotMeasure, OSError) as error:
            return time.perf_counter() - due, str(error)
    return seconds, shown["fault"]["message"] if shown.get("status") == "ERROR" else None


def _same(body: object, _number: int) -> object:
    return body


def _rule(group_id: str, number: int) -> object:
    ports = dict.fromkeys(("port_range_min", "port_range_max"), number + 1)
    return {"security_group_id": group_id, "direction": "ingress", "protocol": "tcp", **ports}


def _is_built(server: Any) -> bool:
    return bool(server["status"] != "BUILD")


def _is_in_ovn(resource: Any) -> bool:
    return "hostler:pending" not in resource
