"""What stands in for threads and a broker, so that a cloud runs one step at a time."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar
from unittest import mock

from hostler.ledger.ledger import BatchWrite, Ledger
from hostler.rpc.bus import Address, Arguments, Handler, Listener
from hostler.runtime.batcher import Batcher

T = TypeVar("T")
R = TypeVar("R")

Steps = deque[Callable[[], object]]


class DirectLedger(Ledger):
    """On SQLite. The caller commits its own writes, and nothing waits for the disk."""

    def __init__(self, connection: str, clock: Callable[[], float]) -> None:
        super().__init__(connection, clock)
        self.database.on_connect += ("PRAGMA synchronous = OFF",)

    def write_batched(self, write: BatchWrite[T, R], item: T) -> R:
        (answer,) = self.write(lambda tx: write(tx, [item]))
        if isinstance(answer, Exception):
            raise answer
        return answer


class DirectBus:
    """A call is answered at once, and a cast becomes a step."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._handlers: dict[tuple[str, str | None], Mapping[str, Handler]] = {}

    def cast(self, address: Address, method: str, arguments: Arguments) -> None:
        self._steps.append(partial(self.call, address, method, arguments, 0))

    def cast_all(self, method: str, messages: Iterable[tuple[Address, Arguments]]) -> None:
        for address, arguments in messages:
            self.cast(address, method, arguments)

    def call(self, address: Address, method: str, arguments: Arguments, timeout: float) -> Any:
        return self._handlers[address.topic, address.server][method](arguments)

    def listen(self, address: Address, handlers: Mapping[str, Handler]) -> Listener:
        self._handlers[address.topic, address.server] = handlers
        return self

    def stop(self) -> None:
        pass

    def close(self) -> None:
        pass


@contextmanager
def batchers_as(steps: Steps) -> Iterator[None]:
    """A Batcher that is made in this block has no thread. Each of its batches becomes a step."""

    def begin(
        batcher: Any, _name: str, handle: Callable[[list[Any]], None], *_: Any, **__: Any
    ) -> None:
        items: list[Any] = []

        def work() -> None:
            batch, items[:] = items[:], []
            handle(batch)

        def put(item: Any) -> None:
            if not items:
                steps.append(work)
            items.append(item)

        batcher.put, batcher.waiting, batcher.stop = put, items.copy, items.clear

    with mock.patch.object(Batcher, "__init__", begin):
        yield
