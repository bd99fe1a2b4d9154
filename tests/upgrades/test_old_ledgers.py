"""Today's code takes over from each release's ledger and journal."""

import shutil

from compute_agent.drivers import Guest
from compute_agent.drivers.simulated.guest_folder import GuestFolder
from hostler.ledger import claims, schema
from hostler.ledger.migrations import migrate
from tests.support.waiting import until
from tests.upgrades import releases
from tests.upgrades.cloud import NETWORK, ThreadedCloud

_OF_A_SERVER = ("", "/ips", "/metadata", "/tags", "/topology", "/os-instance-actions")
_LISTS = {  # with their lengths
    "/flavors/detail": 4,
    "/os-hypervisors/detail": 3,
    "/os-availability-zone/detail": 2,
    "/os-services?binary=nova-compute": 3,
    "/hostler/fleet": 3,
    "/identity/v3/users": 2,
    "/identity/v3/projects": 2,
    "/identity/v3/role_assignments": 2,
    "/image/v2/images": 3,
}


def states(servers):
    return {name: (s["status"], s["OS-EXT-STS:task_state"]) for name, s in servers.items()}


def migrated(folder, url):
    """With its tasks just begun and its leases just due, however old the fixture is."""
    migrate.upgrade(url)
    cloud = ThreadedCloud(folder, url)
    with cloud.ledger.transaction() as tx:
        busy = schema.servers.update().where(schema.servers.c.task.is_not(None))
        tx.execute(busy.values(task_started_at=tx.now))
        tx.execute(
            schema.leases.update().where(schema.leases.c.due_at < tx.now).values(due_at=tx.now)
        )
    return cloud


def test_everything_reads_through_the_api(release, empty_database, tmp_path):
    releases.copy_ledger(releases.write_ledger(release, tmp_path / "old.db"), empty_database)
    with migrated(tmp_path, empty_database) as cloud:
        admin, demo = cloud.log_in("admin"), cloud.log_in("demo")
        servers = demo.servers()
        assert states(servers) == releases.SERVERS
        for server in servers.values():
            path = f"/servers/{server['id']}"
            *_, history = (admin.get(path + part).json for part in _OF_A_SERVER)
            assert history["instanceActions"][-1]["action"] == "create"
            for action in history["instanceActions"]:
                admin.get(f"{path}/os-instance-actions/{action['request_id']}")
        for path, length in _LISTS.items():
            listed = next(each for each in admin.get(path).json.values() if isinstance(each, list))
            assert len(listed) == length, path

        web = admin.get(f"/servers/{servers['web']['id']}").json["server"]
        assert [each["addr"] for each in web["addresses"]["lan"]] == ["192.0.2.10"]
        assert (web["key_name"], web["tags"]) == ("laptop", ["blue"])
        assert (web["metadata"], web["locked_reason"]) == ({"tier": "front"}, "in use")
        assert web["OS-EXT-SRV-ATTR:user_data"] == "I2Nsb3VkLWNvbmZpZwo="
        topology = admin.get(f"/servers/{servers['pinned']['id']}/topology").json
        assert (len(topology["nodes"][0]["cpu_pinning"]), topology["pagesize_kb"]) == (2, 2048)
        assert "No valid host" in servers["refused"]["fault"]["message"]
        assert admin.get(f"/hostler/explain/{servers['refused']['id']}").json["refusal"]["misses"]
        assert admin.get(f"/hostler/explain/{web['id']}").json["ranking"]
        assert set(admin.servers("all_tenants=1&deleted=true")) == {"deleted", "ended-1", "ended-2"}

        [group] = demo.get("/os-server-groups").json["server_groups"]
        assert set(group["members"]) == {web["id"], servers["stopped"]["id"]}
        [aggregate] = admin.get("/os-aggregates").json["aggregates"]
        assert (aggregate["hosts"], aggregate["metadata"]) == (["numa-1"], {"disks": "ssd"})
        key_pair = demo.get("/os-keypairs/laptop").json["keypair"]
        assert key_pair["public_key"].startswith("ssh-ed25519 ")
        image = demo.get(f"/image/v2/images/{web['image']['id']}").json
        assert (image["status"], image["size"], image["os_distro"]) == ("active", 1024, "none")
        limits = demo.get("/limits").json["limits"]["absolute"]
        assert (limits["totalInstancesUsed"], limits["maxTotalInstances"]) == (9, 20)

        assert [move["status"] for move in admin.moves()] == releases.MOVES
        [plan] = admin.get("/hostler/plans").json["plans"]
        assert [(move["name"], move["state"]) for move in plan["moves"]] == [("moving", "moving")]
        assert [each["name"] for each in plan["stuck"]] == ["pinned"]

        cloud.start_scheduler()  # which tells each lease's prospects
        leases = admin.leases()
        assert {name: lease["state"] for name, lease in leases.items()} == releases.LEASES
        assert (leases["suspended"]["preemptions"], leases["queued"]["position"]) == (2, 2)
        assert leases["reserved"]["expected_start"].startswith("2100-01-01")

        # The rotation goes on, past 192.0.2.4 and 192.0.2.5, which deleted servers had.
        port = demo.post("/network/v2.0/ports", {"port": {"network_id": NETWORK}}).json["port"]
        assert [each["ip_address"] for each in port["fixed_ips"]] == ["192.0.2.12"]

        with cloud.ledger.read() as db:  # whatever no route shows must decode too
            for table in schema.metadata.tables.values():
                db.execute(table.select()).all()
        assert admin.get("/hostler/audit").json["violations"] == []


def test_unfinished_work_ends_and_every_server_can_be_deleted(release, tmp_path):
    shutil.copy(release / "compute-agent.journal", tmp_path)
    url = releases.write_ledger(release, tmp_path / "old.db")
    with releases.as_the_recorded_agent(), migrated(tmp_path, url) as cloud:
        with cloud.ledger.read() as db:
            for row in db.execute(schema.guests.select()).all():
                hypervisor = GuestFolder(cloud.conf.simulated.hypervisor_path, row.host)
                hypervisor.write(row.server_id, Guest(row.power))
                if fit := claims.of_servers(db, [row.server_id])[0].fit:
                    hypervisor.fits.write(row.server_id, fit)
        cloud.start_scheduler()
        cloud.start_agent()
        cloud.start_periodic_tasks()
        admin, demo = cloud.log_in("admin"), cloud.log_in("demo")

        servers = demo.settled()
        unfinished = "building", "waiting", "moving"
        expected = releases.SERVERS | dict.fromkeys(unfinished, ("ACTIVE", None))
        del expected["deleting"]
        assert states(servers) == expected
        assert admin.get("/hostler/audit").json["violations"] == []

        until(lambda: not admin.get("/hostler/plans").json["plans"], "the drain to end")
        demo.act(servers["unconfirmed"]["id"], "confirmResize")
        assert demo.settled()["unconfirmed"]["flavor"]["vcpus"] == 2
        assert [move["status"] for move in admin.moves()[:2]] == ["completed", "confirmed"]

        for cancelled, started in ("running", "suspended"), ("suspended", "queued"):
            admin.delete(f"/leases/{admin.leases()[cancelled]['id']}")
            admin.await_leases(**{started: "running"})
        assert admin.get("/hostler/audit").json["violations"] == []

        for server in (servers | admin.servers()).values():
            admin.delete(f"/servers/{server['id']}")
        assert demo.settled() == admin.settled() == {}
        assert [host["claims"] for host in admin.get("/hostler/fleet").json["hosts"]] == [0, 0, 0]
        assert admin.get("/hostler/audit").json["violations"] == []
