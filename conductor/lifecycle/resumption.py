"""Starting a guest again after its host has rebooted."""

from msgspec.structs import replace

from conductor.lifecycle import tasks
from conductor.lifecycle.terms import Situation, Step
from hostler.model.guests import Power
from hostler.model.servers import Action, Event, Server, State, Task

# Tasks that leave a guest running, and what each becomes. The agent may have finished one just
# before the reboot, and would answer its generation from the journal.
_AGAIN = {
    Task.SPAWNING: Task.SPAWNING,
    Task.STARTING: Task.RESUMING,
    Task.RESUMING: Task.RESUMING,
    Task.REBOOTING: Task.RESUMING,
    Task.HARD_REBOOTING: Task.HARD_REBOOTING,
}


def host_rebooted(server: Server, power: Power, request_id: str, at: Situation) -> Step:
    """`request_id` is for the history, if the server is serving no request."""
    state = tasks.state_with(server, power)
    if server.task in _AGAIN:
        return Step(tasks.begin(server, _AGAIN[server.task], at, power=power, state=state))
    if server.task is Task.WAKING and server.power is not Power.OFF:  # its saved memory is spent
        return Step(tasks.begin(server, Task.RESUMING, at, power=power, state=State.STOPPED))
    if server.task is Task.REBUILDING and server.rebuild and not server.rebuild.stay_off:
        again = replace(server.rebuild, generation=server.generation + 1)
        return Step(tasks.begin(server, Task.REBUILDING, at, rebuild=again))
    if server.task is not None or server.state is not State.ACTIVE:
        return Step(server)
    begun = Event(
        server_id=server.id, request_id=request_id, started_at=at.now, action=Action.START
    )
    server = replace(server, request_id=request_id)
    return Step(tasks.begin(server, Task.RESUMING, at, power=power, state=state), (begun,))
