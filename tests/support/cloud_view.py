"""What users and admins do with a test's cloud, whether it is in process or of real processes."""

import io
import secrets
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout
from functools import cached_property, partial
from subprocess import CompletedProcess
from unittest import mock

import sqlalchemy as sa

from hostler.cli import lookup
from hostler.cli.client import Client
from hostler.cli.main import main
from hostler.ledger import schema
from hostler.ledger import servers as ledger_servers
from tests.support.hypervisor import Hypervisor
from tests.support.sizes import parse
from tests.support.user import Server, User
from tests.support.waiting import until

_OPEN_MOVES = sa.select(schema.moves.c.server_id).where(schema.moves.c.ended_at.is_(None))


class CloudView:
    """`plane` runs the services, and `zone` is the availability zone of the test's hosts."""

    def __init__(self, plane, zone):
        self.plane, self.zone = plane, zone
        self.name_prefix = f"{zone}-server"
        self._hypervisors = {}

    @cached_property
    def admin(self):
        return User(self.plane.admin, self)

    @cached_property
    def member(self):
        return User(self.plane.member, self)

    def new_user(self, role="member"):
        """In a project of its own."""
        return User(self.plane.new_account(role), self)

    def command(self, *arguments, account="hostler"):
        """Run a command of `hostler` that uses the API, in this process."""
        client = {"hostler": self.plane.admin, "hostler-demo": self.plane.member}[account]
        with (
            mock.patch.object(Client, "from_environment", partial(nullcontext, client)),
            redirect_stdout(io.StringIO()) as output,
            redirect_stderr(io.StringIO()) as errors,
        ):
            status = main(arguments)
        return CompletedProcess(arguments, status, output.getvalue(), errors.getvalue())

    def flavor(self, size, extra_specs):
        """The ID, which is also the name, of a new flavor with 1 GiB of disk."""
        name, (vcpus, ram) = f"{self.zone}-{secrets.token_hex(4)}", parse(size)
        flavor = {"id": name, "name": name, "vcpus": vcpus, "ram": ram, "disk": 1}
        self.admin.compute("POST", "/flavors", {"flavor": flavor})
        self.admin.compute("POST", f"/flavors/{name}/os-extra_specs", {"extra_specs": extra_specs})
        return name

    # Hosts

    def host(self, label, number=1):
        return f"{self.zone}-{label}-{number}"

    def fleet(self):
        """The test's hosts by name, in the order in which they joined the ledger."""
        hosts = self.admin.compute("GET", "/hostler/fleet")["hosts"]
        return {host["name"]: host for host in hosts if host["name"].startswith(f"{self.zone}-")}

    def claims(self):
        """How many claims each host has, if any is counted or any resource is in use."""
        return {
            name: host["claims"]
            for name, host in self.fleet().items()
            if host["claims"] or any(host["claimed"].values())
        }

    def hypervisor(self, host):
        path = self.plane.hypervisor_path
        return self._hypervisors.setdefault(host, Hypervisor(path, host))

    def guests(self):
        """The sorted server IDs on each hypervisor that has any, whatever the ledger says."""
        found = {host: sorted(self.hypervisor(host).guests()) for host in self.fleet()}
        return {host: ids for host, ids in found.items() if ids}

    def service(self, host):
        found = self.admin.compute("GET", "/os-services", host=host, binary="nova-compute")
        (service,) = found["services"]
        return service

    def update_service(self, host, **changes):
        self.admin.compute("PUT", f"/os-services/{self.service(host)['id']}", changes)

    @contextmanager
    def only(self, host):
        """Disable the test's other hosts for the length of the block."""
        others = self.fleet().keys() - {host}
        for name in others:
            self.update_service(name, status="disabled")
        yield
        for name in others:
            self.update_service(name, status="enabled")

    def release_builds(self):
        for hypervisor in self._hypervisors.values():
            hypervisor.release()

    # Servers

    def server(self, server_id):
        return Server.of(self.admin.compute("GET", f"/servers/{server_id}")["server"])

    def servers(self):
        """The test's servers, of every project."""
        found = []
        while page := self._list("/servers/detail", marker=found[-1].id if found else None):
            found += map(Server.of, page)
        return found

    def settled(self, server_id):
        """The server, once it has no task."""
        return until(lambda: _if_idle(self.server(server_id)), lambda: self.server(server_id))

    def all_settled(self):
        """The test's servers, once none has a task. Those being deleted are gone by then."""
        servers = []

        def none_is_busy():
            # The first question is the cheaper one.
            if self._list("/servers", status="BUILD", limit=1):
                return False
            servers[:] = self.servers()
            return all(map(_if_idle, servers))

        until(none_is_busy, lambda: [each for each in self.servers() if not _if_idle(each)][:3])
        return servers

    def events(self, server_id):
        """The steps of all the server's actions."""
        path = f"/servers/{server_id}/os-instance-actions"
        return [
            event
            for action in self.admin.compute("GET", path)["instanceActions"]
            for event in self.admin.compute("GET", f"{path}/{action['request_id']}")[
                "instanceAction"
            ]["events"]
        ]

    def explanation(self, server_id):
        return self.admin.compute("GET", f"/hostler/explain/{server_id}")

    def unmet(self, server_id):
        """What each of the test's hosts lacked, if it is among a refusal's nearest misses."""
        misses, own = self.explanation(server_id)["refusal"]["misses"], self.fleet()
        return {miss["host"]: miss["unmet"] for miss in misses if miss["host"] in own}

    def rescheduled(self, server_ids):
        """Those that a host failed to build or turned away, in any attempt."""
        with self.plane.ledger.read() as db:
            stored = ledger_servers.get_many(db, server_ids)
        return [server_id for server_id in server_ids if stored[server_id].retry]

    def _list(self, path, **query):
        query |= {"name": self.name_prefix, "all_tenants": 1}
        return self.admin.compute("GET", path, **query)["servers"]

    # Moves

    def moves(self, server_id):
        """Newest first."""
        return self.admin.compute("GET", "/os-migrations", instance_uuid=server_id)["migrations"]

    def settle_moves(self):
        """An open move would hold claims on two hosts, and keep its group's boots waiting."""
        with self.plane.ledger.read() as db:
            open_moves = db.execute(_OPEN_MOVES).scalars().all()
        for server_id in open_moves:
            until(partial(self._is_settled, server_id), partial(self.moves, server_id))

    def _is_settled(self, server_id):
        with self.plane.ledger.read() as db:
            server = ledger_servers.get_many(db, [server_id])[server_id]
        if server.move and not server.task:
            self.admin.act(server_id, "confirmResize")
        return server.move is None

    # Leases

    def leases(self):
        """The open leases of every project. Only one test has any at a time."""
        return lookup.list_leases(self.plane.admin, all_projects=True)

    def lease(self, lease):
        """The lease as it is now."""
        return self.admin.compute("GET", f"/leases/{lease['id']}")["lease"]

    def await_lease(self, lease, **fields):
        def if_so():
            found = self.lease(lease)
            return found if fields.items() <= found.items() else None

        return until(if_so, lambda: f"{fields} in {self.lease(lease)}")

    def cancel_leases(self):
        """All tests share one queue. Those that wait go first, so that none starts meanwhile."""
        if leases := self.leases():
            for lease in reversed(leases):
                self.admin.cancel(lease)
            self.all_settled()

    # The audit

    def violations(self):
        return self.admin.compute("GET", "/hostler/audit")["violations"]

    def await_violations(self, *codes):
        """Wait until the audit finds just these codes; with none, until it is clean."""
        until(
            lambda: {each["code"] for each in self.violations()} == set(codes),
            lambda: f"the audit to find {codes}, and not {self.violations()}",
        )


def _if_idle(server):
    return server if server.status != "BUILD" and server.task is None else None
