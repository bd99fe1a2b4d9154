"""All that a conductor can do, for the API, the agents' endpoint and the periodic tasks."""

from random import Random

from msgspec.structs import replace
from oslo_config.cfg import ConfigOpts

from conductor.audit.report import Report, audit
from conductor.group_members import GroupMemberService
from conductor.hosts.service import HostService
from conductor.images.store import ImageStore, delete_image
from conductor.leases.service import LeaseService
from conductor.lifecycle.transitions import Transitions
from conductor.moves.service import MoveService
from conductor.ovn import audit as ovn_audit
from conductor.plans.service import PlanService
from conductor.purge import Trimmer
from conductor.repair.run import Repair, RepairReport
from conductor.servers.admin_passwords import AdminPasswords
from conductor.servers.interfaces import InterfaceService
from conductor.servers.service import ServerService
from conductor.servers.shelving import ShelvingService
from conductor.servers.snapshots import SnapshotService
from conductor.servers.tasks import ServerTasks
from conductor.tasks.dispatch import Dispatcher
from hostler.ledger.ledger import Ledger
from hostler.model.identity import Caller
from hostler.model.tasks import SERVER


class ConductorManager:
    """A service for each resource. Whoever calls one has authorised the caller."""

    def __init__(
        self, conf: ConfigOpts, ledger: Ledger, dispatcher: Dispatcher, random: Random
    ) -> None:
        self.conf, self.ledger, self.dispatcher = conf, ledger, dispatcher
        self.transitions = transitions = Transitions(conf.scheduler.max_attempts)
        self.snapshots = SnapshotService(conf, ledger, transitions, dispatcher, self.delete_image)
        dispatcher.handlers[SERVER] = ServerTasks(conf, ledger, transitions, self.snapshots)
        self.image_store = store = ImageStore(conf, ledger)
        self.trimmer = Trimmer(conf, ledger)
        self.admin_passwords = AdminPasswords(conf)

        self.servers = ServerService(conf, ledger, transitions, dispatcher, self.trimmer, random)
        self.moves = MoveService(conf, ledger, transitions, dispatcher, random)
        self.shelving = ShelvingService(conf, ledger, transitions, dispatcher, store, random)
        self.interfaces = InterfaceService(conf, ledger, transitions, dispatcher, random)
        self.group_members = GroupMemberService(conf, ledger, dispatcher)
        self.hosts = HostService(ledger, transitions, dispatcher)
        self.leases = LeaseService(ledger, transitions, dispatcher)
        self.plans = PlanService(ledger, dispatcher, random)

    def delete_image(self, image_id: str) -> None:
        image = self.ledger.write(lambda tx: delete_image(tx, image_id))
        if image.snapshot_of:
            self.snapshots.abort(image.snapshot_of)
        self.servers.cancel_builds(image_id)

    def audit(self) -> Report:
        report = audit(self.ledger, self.conf)
        violations, warnings = ovn_audit.compare(self.conf, self.ledger)
        return replace(
            report,
            clean=report.clean and not violations,
            violations=report.violations + violations,
            warnings=report.warnings + warnings,
        )

    def repair(self, caller: Caller) -> RepairReport:
        synced = ovn_audit.force_full_sync(self.conf, self.ledger)
        report = Repair(self.ledger, self.audit, self.dispatcher.agents.examine, caller).run()
        return replace(report, steps=synced + report.steps)
