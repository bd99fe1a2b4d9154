"""Who may ask, and what they may see."""

from functools import cache

from conductor.context import Context, snapshot
from conductor.networking.reach.rows import Rows
from conductor.networking.reach.trace import Question, trace
from conductor.networking.reach.trail import Protocol, Subject, Trail
from conductor.servers.queries import SHOW_RULE, find
from hostler.model.networking.addresses import Address
from hostler.model.networking.networks import Network
from hostler.model.servers import Server


def reach(
    context: Context,
    source: str | Address,
    target: str | Address,
    protocol: Protocol,
    port: int | None,
) -> tuple[Question, list[Trail]]:
    """An end that is a string is a server's id."""
    may = cache(context.may)

    def may_see(subject: Subject) -> bool:
        if isinstance(subject, Server):
            return may(SHOW_RULE, subject.project_id, subject.user_id)
        # To know of a network's addresses is to know of its ports.
        kind = "port" if isinstance(subject, Network) else subject.kind
        return may(context.rule, subject.project_id) and may(f"get_{kind}", subject.project_id)

    with snapshot(context) as db:
        ends = [find(context, db, end) if isinstance(end, str) else end for end in (source, target)]
        projects = [end.project_id for end in ends if isinstance(end, Server)]
        project_id = projects[-1] if projects else context.caller.project_id
        rows = Rows(db, project_id, may_see, has_ovn=bool(context.conf.ovn.nb_connection))
        question = Question(ends[0], ends[1], protocol, port)
        return question, trace(rows, question)
