"""The command that each server's task calls for."""

from collections.abc import Sequence

from oslo_config.cfg import ConfigOpts

from conductor import guest_papers
from conductor.guest_images import ImageSources
from conductor.guest_seeds import Seeds
from hostler.ledger import claims, groups
from hostler.ledger.session import Reader
from hostler.model.groups import Group
from hostler.model.guest_specs import GuestSpec
from hostler.model.guests import Command, Verb
from hostler.model.servers import Server, Task

_VERBS = {
    Task.SPAWNING: Verb.BUILD,
    Task.REBUILDING: Verb.REBUILD,
    Task.ABANDONING: Verb.DESTROY,
    Task.DELETING: Verb.DESTROY,
    Task.STARTING: Verb.START,
    Task.RESUMING: Verb.START,
    Task.STOPPING: Verb.STOP,
    Task.REBOOTING: Verb.REBOOT,
    Task.HARD_REBOOTING: Verb.HARD_REBOOT,
    Task.SUSPENDING: Verb.SUSPEND,
    Task.WAKING: Verb.WAKE,
    Task.WITHDRAWING: Verb.DESTROY,
}
_MAKES_A_GUEST = {Task.SPAWNING, Task.REBUILDING}


class Composer:
    def __init__(self, conf: ConfigOpts) -> None:
        self._images, self._seeds = ImageSources(conf), Seeds(conf)

    def compose(self, db: Reader, waiting: Sequence[Server]) -> list[Command]:
        making = [server for server in waiting if server.task in _MAKES_A_GUEST]
        joined = groups.get_many(db, {server.group_id for server in making if server.group_id})
        specs = self._guest_specs(db, making, joined)
        hard_groups = {group.id for group in joined.values() if group.policy.hard}
        commands = []
        for server in waiting:
            assert server.host is not None and server.task is not None
            spec = specs.get((server.id, server.generation))
            if spec or server.task not in _MAKES_A_GUEST:
                command = Command(
                    host=server.host,
                    server_id=server.id,
                    generation=server.generation,
                    verb=_VERBS[server.task],
                    request_id=server.request_id,
                    guest=spec,
                    stay_off=_stays_off(server),
                    in_hard_group=server.task is Task.SPAWNING and server.group_id in hard_groups,
                    sent_at=server.task_sent_at if spec else None,
                )
                commands.append(command)
        return commands

    def _guest_specs(
        self, db: Reader, making: list[Server], joined: dict[str, Group]
    ) -> dict[tuple[str, int], GuestSpec]:
        fitted = [server.id for server in making if server.spec.needs.numa]
        fits = {(c.server_id, c.host): c.fit for c in claims.of_servers(db, fitted)}
        sources, seeds = self._images.of(db, making), self._seeds.of(db, making)
        specs = {}
        for server in making:
            flavor, needs = server.spec.flavor, server.spec.needs
            fit = fits.get((server.id, server.host or ""))
            # A build whose claim has ended since its row was read must not go out without its fit.
            if (needs.numa and fit is None) or server.id not in seeds:
                continue
            seed, nics = seeds[server.id]
            specs[server.id, server.generation] = GuestSpec(
                name=server.name,
                project_id=server.project_id,
                image_id=server.spec.image.id,
                vcpus=flavor.vcpus,
                cpu_milli=flavor.cpu_milli,
                memory_mb=flavor.memory_mb,
                root_gb=flavor.root_gb,
                ephemeral_gb=flavor.ephemeral_gb,
                swap_mb=flavor.swap_mb,
                fit=fit,
                cpu_topology=needs.cpu_topology,
                pmu=needs.pmu,
                devices=needs.devices,
                image=sources.get(server.spec.image.id),
                nics=nics,
                seed=seed,
                machine=server.machine,
                papers=guest_papers.write(server, joined.get(server.group_id or ""), seed),
            )
        return specs


def _stays_off(server: Server) -> bool:
    return server.task is Task.REBUILDING and server.rebuild is not None and server.rebuild.stay_off
