"""Who may ask, and what they may see."""

from functools import cache

from conductor.context import Context, snapshot
from conductor.networking import pending
from conductor.networking.reach.rows import Rows, Viewer
from conductor.networking.reach.trace import Question, trace
from conductor.networking.reach.trail import Protocol, Subject, Trail
from conductor.servers.queries import SHOW_RULE, find
from hostler.model.networking.addresses import Address
from hostler.model.servers import Server

_HOST_DOWN_RULE = "os_compute_api:servers:show:host_status:unknown-only"
_SHOW_RULES = {
    "network": ["get_port"],  # to know which of its addresses are free is to know of its ports
    "security_group": ["get_security_group", "get_security_group_rule"],
}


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
        rules = _SHOW_RULES.get(subject.kind, [f"get_{subject.kind}"])
        return all(may(rule, subject.project_id) for rule in (context.rule, *rules))

    def may_see_host_down(server: Server) -> bool:
        return may(_HOST_DOWN_RULE, server.project_id, server.user_id)

    with snapshot(context) as db:
        ends = [find(context, db, end) if isinstance(end, str) else end for end in (source, target)]
        projects = [end.project_id for end in ends if isinstance(end, Server)]
        project_id = projects[-1] if projects else context.caller.project_id
        viewer = Viewer(may_see, may_see_host_down, pending.reasons(context, db))
        rows = Rows(db, project_id, viewer, has_ovn=bool(context.conf.ovn.nb_connection))
        question = Question(ends[0], ends[1], protocol, port)
        return question, trace(rows, question)
