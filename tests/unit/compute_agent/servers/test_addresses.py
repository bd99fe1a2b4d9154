from msgspec.structs import replace

from compute_agent.drivers.simulated.guest_folder import GuestFolder
from tests.unit.compute_agent.node import INTERVAL, command

LEASE = (("fa:00:00:00:00:01", "192.0.2.7"),)


def test_a_change_of_address_is_reported_until_it_is_heard(node, monkeypatch):
    shown, read = [LEASE], GuestFolder.read
    monkeypatch.setattr(
        GuestFolder, "read", lambda *key: read(*key) and replace(read(*key), addresses=shown[0])
    )
    monkeypatch.setattr(GuestFolder, "read_all", lambda folder: {"a": folder.read("a")})
    node.send(command("build"))
    node.wait(3 * INTERVAL)
    assert [each.addresses for each in node.conductor.reports] == [LEASE]

    node.boot().wait(3 * INTERVAL)
    assert [each.addresses for each in node.conductor.registrations[-1].guests] == [LEASE]

    shown[0], node.conductor.silent = (), {"report_power"}
    node.wait(INTERVAL)
    shown[0], node.conductor.silent = LEASE, set()
    node.wait(3 * INTERVAL)
    assert [each.addresses for each in node.conductor.reports] == [LEASE, (), LEASE]
