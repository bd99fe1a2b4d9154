"""Backups and repairs on a manual cloud, whose hosts are dictionaries."""

from msgspec.structs import replace

from conductor.audit.report import audit
from conductor.servers import recovery_metadata
from conductor.servers.commands import ports_of
from hostler.ledger import server_groups
from hostler.ledger.backup import dump
from hostler.model.errors import Unavailable
from hostler.model.guest_specs import ConfigDrive
from hostler.model.guests import Operation, Power, PowerReport
from hostler.model.recovery import GuestDetails, Papers
from tests.support import values
from tests.support.manual import (
    MEMBER,
    cloud_with_hosts,
    finish_task,
    get_server,
    place_server,
)

LAN = "99999999-9999-4999-8999-999999999999"


class FakeAgents:
    def __init__(self):
        self.guests = {host: {} for host in "abc"}
        self.inventories, self.silent = {}, set()
        self.while_asked = lambda: None

    def examine(self, host, server_ids):
        if host.name in self.silent:
            raise Unavailable("No answer.")
        answer = dict.fromkeys(server_ids, GuestDetails()) | self.guests[host.name]
        self.while_asked()
        return answer


def cloud_for_repairs(make_cloud, ledger=None, **options):
    lan = {"network.lan": {"id": LAN, "cidr": "10.0.0.0/28"}}
    cloud = cloud_with_hosts(make_cloud, ledger, **lan, **options)
    cloud.agents = FakeAgents()
    cloud.dispatcher.agents.examine = cloud.agents.examine
    return cloud


def boot(cloud, host, **fields):
    return build_guest(cloud, place_server(cloud, host, networks=(LAN,), **fields))


def build_guest(cloud, server, fit=None):
    group = cloud.read(server_groups.get_many, [server.group_id]).get(server.group_id)
    papers = recovery_metadata.write(
        server,
        group,
        ConfigDrive(hostname="", public_keys={"key": "ssh-x"}),
        cloud.read(ports_of, [server]),
    )
    cloud.agents.guests[server.host][server.id] = GuestDetails(
        power=Power.RUNNING, generation=server.generation, papers=Papers(papers, fit)
    )
    finish_task(cloud, server)
    return get_server(cloud, server)


def delete_server(cloud, server):
    cloud.operations.servers.act(MEMBER, server.id, Operation.DESTROY)
    server = get_server(cloud, server)
    cloud.agents.guests[server.host][server.id] = GuestDetails(
        generation=server.generation, destroyed=True
    )
    finish_task(cloud, server, power=None)


def power_off(cloud, server):
    guests = cloud.agents.guests[server.host]
    guests[server.id] = replace(guests[server.id], power=Power.OFF)


def move_guest(cloud, server, source, destination):
    cloud.agents.guests[destination][server.id] = cloud.agents.guests[source].pop(server.id)
    report_guests(cloud, source, destination)


def report_guests(cloud, *hosts):
    for host in hosts or cloud.agents.guests:
        seen = [
            PowerReport(id_, e.power, 0) for id_, e in cloud.agents.guests[host].items() if e.power
        ]
        inventory = cloud.agents.inventories.get(host, values.inventory())
        cloud.endpoint.register(values.registration(host, f"agent-{host}", inventory, tuple(seen)))


def back_up(cloud):
    with (cloud.folder / "backup").open("wb") as file:
        dump.save(cloud.ledger, file)


def restore_backup(cloud):
    cloud.now += 60
    with (cloud.folder / "backup").open("rb") as file:
        dump.verify(file)
        dump.restore(cloud.ledger, file)
    cloud.driven.clear()
    cloud.sent.clear()


def run_audit(cloud):
    return audit(cloud.ledger, cloud.conf, 600)


def audit_codes(cloud):
    return {violation.code for violation in run_audit(cloud).violations}


def run_repair(cloud):
    return cloud.operations.repair(MEMBER)


def repair_actions(cloud):
    """The actions of a repair that must leave nothing."""
    repaired = run_repair(cloud)
    assert repaired.violations == []
    return [step.action for step in repaired.steps]


def advice_after_repair(cloud):
    return {left.code: left.advice for left in run_repair(cloud).violations}
