"""The project that only boots. It has a process of its own, so no load's client delays it."""

import multiprocessing
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from multiprocessing.connection import Connection as Pipe

import msgspec

from benchmarks.figures import CannotMeasure
from benchmarks.load.connection import Connection
from benchmarks.load.session import Session

INTERVAL = 0.1
_LEAST_BOOTS = 10
_MOST_AT_ONCE = 200
_PATIENCE = 120.0


class Boots(msgspec.Struct):
    seconds: list[float] = []  # from when each was due until it ended, well or not
    failures: list[str] = []  # a 503 or a 429 is one


@contextmanager
def booting(variables: Mapping[str, str], server: object, boots: Boots) -> Iterator[None]:
    """Boots a server every `INTERVAL` during the block, and deletes each once it is active."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_keep_booting, args=(variables, server, theirs))
    with ours:
        with theirs:
            process.start()
        try:
            ours.recv()
            yield
            ours.send("stop")
            for seconds, failure in ours.recv():
                boots.seconds.append(seconds)
                boots.failures += [failure] if failure else []
        except EOFError:
            raise CannotMeasure("the neighbour's process ended with no figures") from None
        finally:
            process.kill()
            process.join()


def _keep_booting(variables: Mapping[str, str], server: object, pipe: Pipe) -> None:
    boots: list[Future[tuple[float, str | None]]] = []
    with closing(Session(variables)) as session, ThreadPoolExecutor(_MOST_AT_ONCE) as pool:
        body, due = msgspec.json.encode({"server": server}), time.perf_counter()
        pipe.send("ready")
        while len(boots) < _LEAST_BOOTS or not pipe.poll():
            boots.append(pool.submit(_timed_boot, session.connect("compute"), body, due))
            due += INTERVAL
            time.sleep(max(0.0, due - time.perf_counter()))
    pipe.send([boot.result() for boot in boots])


def _timed_boot(connection: Connection, body: bytes, due: float) -> tuple[float, str | None]:
    def call(method: str, path: str, body: bytes = b"") -> bytes:
        answer = connection.request(method, path, body)
        if answer.status >= 300:
            raise CannotMeasure(f"{method} got {answer.status}: {answer.body[:200]!r}")
        return answer.body

    with closing(connection):
        try:
            server = msgspec.json.decode(call("POST", "/servers", body))["server"]
            path = f"/servers/{server['id']}"
            while server.get("status", "BUILD") == "BUILD":
                if (waited := time.perf_counter() - due) > _PATIENCE:
                    raise CannotMeasure(f"it was still building after {_PATIENCE:g} s")
                time.sleep(max(0.002, waited / 10))
                server = msgspec.json.decode(call("GET", path))["server"]
            seconds = time.perf_counter() - due
            call("DELETE", path)
        except (CannotMeasure, OSError) as error:
            return time.perf_counter() - due, str(error)
    return seconds, server["fault"]["message"] if server["status"] == "ERROR" else None
