"""Asks of each host, and each rack, whether a drain would place its servers if it were lost."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from heapq import nsmallest

from hostler.model.plans import Headroom, Loss, Margin, Stuck
from hostler.model.servers import State, Task
from scheduler.moves.ease import Ease
from scheduler.moves.parties import SUSPENDED, stuck
from scheduler.moves.search import arrange, undo
from scheduler.moves.sketch import PAGE, Sketch

MOST_LOSSES = 10
_GOING = (Task.DELETING, Task.ABANDONING, Task.WITHDRAWING)


def survey(sketch: Sketch, in_time: Callable[[], bool]) -> Headroom:
    hosts: dict[str, list[str]] = {name: [name] for name in sketch.hosts}
    racks: dict[str, list[str]] = {}
    for name, host in sketch.hosts.items():
        if host.inventory.rack is not None:
            racks.setdefault(host.inventory.rack, []).append(name)
    ease = Ease(sketch)
    parts = hosts, racks
    checks = [_checks(sketch, ease, each) for each in parts]
    results: list[list[Loss | None]] = [[], []]
    # Both advance by the same share, so that each has an answer if time runs out.
    while (open_ := [at for at in (0, 1) if len(results[at]) < len(parts[at])]) and in_time():
        behind = min(open_, key=lambda at: len(results[at]) / len(parts[at]))
        results[behind].append(next(checks[behind]))
    return Headroom(_margin(len(hosts), results[0]), _margin(len(racks), results[1]))


def _checks(sketch: Sketch, ease: Ease, parts: Mapping[str, list[str]]) -> Iterator[Loss | None]:
    """The fullest first, since they are the likeliest to fail."""
    used = {name: host.used.memory_mb for name, host in sketch.hosts.items()}
    names = sorted(parts, key=lambda name: -sum(used[host] for host in parts[name]))
    size = max(1, PAGE * len(parts) // max(1, len(used)))
    for page in sketch.pages(names, size):
        sketch.read(host for name in page for host in parts[name])
        for name in page:
            yield _loss(sketch, ease, name, parts[name])


def _loss(sketch: Sketch, ease: Ease, name: str, lost: Sequence[str]) -> Loss | None:
    """A server that is busy counts as if it had finished."""
    sketch.pause()
    servers = [
        server
        for host in lost
        for server in sketch.tenants(host)
        if server.host == host and server.task not in _GOING
    ]
    movable = [server for server in servers if server.state is not State.SUSPENDED]
    stranded: list[Stuck] = []
    if doubtful := ease.doubtful(movable, lost):
        with sketch.without(lost):
            steps, stranded = arrange(sketch, ease.split(doubtful, movable)[0])
            undo(sketch, steps)
    stranded += [stuck(server, SUSPENDED) for server in servers if server.state is State.SUSPENDED]
    if not stranded:
        return None
    return Loss(
        name=name,
        servers=len(servers),
        stranded=len(stranded),
        reason=f"{stranded[0].name}: {stranded[0].reason}",
    )


def _margin(total: int, results: list[Loss | None]) -> Margin:
    losses = [loss for loss in results if loss]
    worst = nsmallest(MOST_LOSSES, losses, key=lambda loss: (-loss.stranded, loss.name))
    return Margin(total=total, checked=len(results), failing=len(losses), losses=tuple(worst))
