"""Having the ledger follow a move that it did not see to its end."""

from conductor.lifecycle import repairs
from conductor.repair import room
from conductor.repair.evidence import Evidence, require_all_back
from conductor.repair.steps import Done, Mend, Unsafe
from conductor.servers import recovery_metadata
from hostler.ledger import claims
from hostler.ledger.session import Transaction
from hostler.model.moves import MoveStatus
from hostler.model.recovery import Examined
from hostler.model.servers import Server, State


def end_move(
    tx: Transaction, server: Server, homes: set[str], evidence: Evidence
) -> tuple[Server, Done]:
    """For a move with no task, whose copies are not those that a confirm or revert would find."""
    move = server.move
    assert move is not None
    if server.state is State.RESIZED and homes == set(move.ends):
        raise Unsafe("Confirm or revert its move, and run the repair again.")
    require_all_back(tx)
    for name in move.ends:
        evidence.of(name, server.id, server)
    status = MoveStatus.ERROR
    if homes == {move.destination}:
        status = MoveStatus.CONFIRMED
    elif homes == {move.source}:
        status = MoveStatus.REVERTED
    message = f"The move of server {server.id} is over, and is listed as {status}."
    done = Done(Mend.END_MOVE, message, [server.id], list(move.ends))
    return repairs.end_move(tx, server, status), done


def record_resize(
    tx: Transaction, server: Server, host: str, examined: Examined
) -> tuple[Server, list[Done]]:
    """If its guest has another flavor, its claim on that host and its quota take that size."""
    papers = recovery_metadata.read(server.id, examined.papers.server)
    if papers is None or papers.spec.flavor == server.spec.flavor or server.move:
        return server, []
    resized = repairs.record_resize(tx, server, papers.spec, papers.labels, examined.power)
    if any(claim.host == host for claim in claims.of_servers(tx, [server.id])):
        claims.release(tx, [(server.id, host)])
        room.claim_host(tx, resized, host, examined.papers.fit)
    message = f"Server {server.id} was resized, and now has the flavor {papers.spec.flavor.name}."
    return resized, [Done(Mend.RECORD_RESIZE, message, [server.id], [host])]
