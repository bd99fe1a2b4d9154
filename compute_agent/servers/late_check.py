"""The last guard of a hard group's policy, just before a member starts."""

from collections.abc import Callable, Container
from typing import NamedTuple

from compute_agent.hosts.context import RETRY_SECONDS, Context
from compute_agent.tasks.locks import Superseded
from compute_agent.tasks.steps import Do, Sleep, Steps
from hostler.model.errors import HostlerError
from hostler.model.guests import ServerCommand
from hostler.model.server_groups import GroupCheck, Peer, violates


class Refusal(NamedTuple):
    message: str
    detail: str
    named_hosts: tuple[str, ...] = ()


def ask(
    context: Context, command: ServerCommand, check_lock: Callable[[], None]
) -> Steps[GroupCheck | Refusal | None]:
    """Make the upcall until it is answered or the time is up."""
    timeout = context.settings.group_check_timeout
    deadline = context.runner.now() + timeout
    while True:
        try:
            answer: GroupCheck | None = yield Do(
                context.conductor.check_group, command.host, command.server_id, command.generation
            )
            return answer
        except HostlerError as error:
            left = deadline - context.runner.now()
            if left <= 0:
                return Refusal(
                    f"{_turned_away(command)}: its group's policy "
                    f"could not be checked in {timeout:g} s ([compute] group_check_timeout). "
                    "[workarounds] disable_group_policy_check_upcall turns this check off.",
                    str(error),
                )
        yield Sleep(min(RETRY_SECONDS, left))
        check_lock()
        if context.stopping:
            raise Superseded  # the command will be sent again


def judge(command: ServerCommand, check: GroupCheck, guests: Container[str]) -> Refusal | None:
    """`guests` are those that the command's hypervisor really has."""
    here = (Peer(member, command.host) for member in check.members if member in guests)
    peers = [p for p in dict.fromkeys((*check.peers, *here)) if p.server_id != command.server_id]
    if not violates(check.group, command.host, peers, check.domains):
        return None
    hosts = tuple(peer.host for peer in peers)
    listed = sorted(set(hosts), key=lambda host: (host != command.host, host))
    return Refusal(
        f"{_turned_away(command)}: "
        f"{check.group.policy.capitalize()} instance group policy was violated.",
        f"Group {check.group.id} has members on {', '.join(listed[:10])}"
        + (f" and {len(listed) - 10} more hosts." if len(listed) > 10 else "."),
        hosts,
    )


def _turned_away(command: ServerCommand) -> str:
    what = "Move" if command.transfer else "Build"
    return f"{what} of instance {command.server_id} was re-scheduled"
