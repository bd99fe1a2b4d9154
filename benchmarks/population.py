"""Hosts and running servers, written in bulk, since booting a million would take too long."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from compute_agent.drivers import Guest
from compute_agent.drivers.simulated.guest_folder import GuestFolder
from compute_agent.tasks.journal import Journal
from conductor.servers import recovery_metadata
from hostler.cli.local.seed import FLAVORS, IMAGE_NAMES
from hostler.ledger import claims, images, quotas, servers
from hostler.ledger.servers import events, guests
from hostler.ledger.session import Reader, Transaction
from hostler.model.allocations import Amounts, Claim
from hostler.model.guest_specs import ConfigDrive
from hostler.model.guests import Power, ServerResult
from hostler.model.ids import time_ordered_id
from hostler.model.quotas import Usage
from hostler.model.servers import Action, ActionEvent, Server, Spec, State, Task
from hostler.model.specs import needs_of
from hostler.model.tasks import ResultStatus

FLAVOR = FLAVORS[0]
IMAGE_ID = next(iter(IMAGE_NAMES))
_AMOUNTS = Amounts(1000 * FLAVOR.vcpus, FLAVOR.memory_mb, 1024 * FLAVOR.root_gb)


def running_server(db: Reader, project_id: str, user_id: str, at: float) -> Server:
    """The ledger must have the catalogue that `hostler up` seeds."""
    image = images.get_many(db, [IMAGE_ID])[IMAGE_ID]
    return Server(
        id=time_ordered_id(at, 0),
        project_id=project_id,
        user_id=user_id,
        name="resident",
        hostname="resident",
        spec=Spec(flavor=FLAVOR, image=image, needs=needs_of(FLAVOR, image)),
        reservation_id="r-resident",
        created_at=at,
        state=State.ACTIVE,
        task=None,
        power=Power.RUNNING,
        generation=1,
        request_id="req-00000000-0000-4000-8000-000000000000",
        updated_at=at,
        launched_at=at,
    )


def spread(like: Server, host_names: Sequence[str], count: int) -> list[Server]:
    """Copies, dealt out to the hosts in turn."""
    ids = (time_ordered_id(like.created_at, number) for number in range(count))
    return [
        replace(
            like,
            id=server_id,
            name=f"resident-{number}",
            reservation_id=f"r-{server_id.replace('-', '')}",
            host=host_names[number % len(host_names)],
        )
        for number, server_id in enumerate(ids)
    ]


def record(tx: Transaction, residents: Sequence[Server]) -> None:
    """All the rows that their boots would have left. They are one user's."""
    counted = [replace(s, holding=s.due_holding, holding_since=s.launched_at) for s in residents]
    servers.add(tx, counted)
    claims.add(tx, [Claim(s.id, s.host or "", _AMOUNTS) for s in residents])
    guests.record(tx, {(s.id, s.host or ""): s.power for s in residents})
    events.add(tx, (event for server in residents for event in _history(server)))
    quotas.add_usage(tx, {residents[0].owner: Usage().plus(FLAVOR, len(residents))})


def plant_guests(hypervisors: Path, journal: Journal, residents: Sequence[Server]) -> None:
    """All that their boots would have left with a simulated agent."""
    outcomes = []
    for server in residents:
        host = server.host or ""
        folder = GuestFolder(str(hypervisors), host)
        folder.papers.write(
            server.id, recovery_metadata.write(server, None, ConfigDrive(hostname="")) or b""
        )
        folder.write(server.id, Guest(Power.RUNNING, server.generation))
        outcomes.append(
            ServerResult(
                host=host,
                server_id=server.id,
                generation=server.generation,
                status=ResultStatus.DONE,
                power=Power.RUNNING,
            )
        )
    journal.put_all(outcomes)


def _history(server: Server) -> Iterator[ActionEvent]:
    began = ActionEvent(
        server_id=server.id, request_id=server.request_id, started_at=server.created_at
    )
    yield replace(began, action=Action.CREATE, user_id=server.user_id, project_id=server.project_id)
    for step in (Task.SCHEDULING, Task.SPAWNING):
        yield replace(began, step=step, host=server.host, finished_at=server.created_at)
