"""What a move lets its server hold, and whether the move can still end."""

from collections import defaultdict
from collections.abc import Iterator

from conductor.audit.violations import Violation, violation
from hostler.ledger.audit import Rows, ServerRow
from hostler.model.guests import Power
from hostler.model.moves import MoveKind
from hostler.model.servers import Spec, State, Task


def due_claims(server: ServerRow) -> dict[str, list[Spec]]:
    """For each host where it should hold a claim, the sizes that the claim must cover."""
    move = server.move
    if move is None or move.destination is None:
        return {server.host: [server.spec]} if server.host else {}
    if move.source == move.destination:
        return {move.source: [move.former, move.wanted]}
    if server.task is Task.COMMITTING:
        return {move.destination: [move.wanted]}
    return {move.source: [move.former], move.destination: [move.wanted]}


def may_be_on_both(rows: Rows, server: ServerRow, guests: set[str]) -> bool:
    """Each end may have a copy, and only one may run. A live guest's hosts report out of step."""
    if server.move is None or not guests <= set(server.move.ends):
        return False
    running = [
        name
        for name in guests
        if rows.powers[server.id, name] is Power.RUNNING
        and not (name in rows.hosts and rows.hosts[name].forced_down)
    ]
    return len(running) < 2 or server.move.wish.kind is MoveKind.LIVE


def check(rows: Rows) -> Iterator[Violation]:
    units: defaultdict[str | None, list[ServerRow]] = defaultdict(list)
    for server in rows.servers.values():
        if server.move and server.task:
            units[server.move.wish.unit].append(server)
        elif server.move and server.state is not State.RESIZED:
            message = f"Server {server.id} is moving with no task, so its move cannot end."
            yield violation("move-stranded", message, [server.id], server.move.ends)
    for members in units.values():
        if all(member.task is Task.AWAITING_GROUP for member in members):
            ids = sorted(member.id for member in members)
            message = f"Servers that move as one all wait for one another: {', '.join(ids)}."
            yield violation("move-stranded", message, ids, [member.host for member in members])
