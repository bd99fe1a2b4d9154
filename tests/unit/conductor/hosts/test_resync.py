from hostler.model.guests import Power, PowerReport, ResyncReport
from tests.support.manual import cloud_with_hosts, finish_task, place_server

DHCP = "33333333-9999-4999-8999-999999999999"


def test_a_resync_names_ghosts_missing_rows_and_wrong_powers(make_cloud, any_ledger):
    cloud = cloud_with_hosts(make_cloud, any_ledger)
    right, wrong = place_server(cloud, "a"), place_server(cloud, "a")
    finish_task(cloud, right)
    finish_task(cloud, wrong)
    cloud.endpoint.report_power("b", PowerReport("ghost", Power.RUNNING, 0))
    tallies = [
        ResyncReport("a", {right.id: Power.RUNNING, wrong.id: Power.OFF}),
        ResyncReport("b", {"unheard-of": Power.RUNNING}),
        ResyncReport("c"),
    ]
    assert cloud.endpoint.resync(tallies) == {"a": [wrong.id], "b": ["ghost", "unheard-of"]}


def test_a_resync_compares_only_addresses_that_would_be_believed(make_cloud):
    cloud = cloud_with_hosts(make_cloud, **{"network.dhcp": {"id": DHCP}})
    server = place_server(cloud, "a", networks=(DHCP,))
    finish_task(cloud, server)
    leased, noise = (server.nics[0].mac, "192.0.2.7"), ("other", "192.0.2.8")

    def differs(*pairs):
        addresses = {server.id: pairs} if pairs else {}
        return bool(
            cloud.endpoint.resync([ResyncReport("a", {server.id: Power.RUNNING}, addresses)])
        )

    assert (differs(), differs(noise), differs(leased)) == (False, False, True)
    cloud.endpoint.report_power("a", PowerReport(server.id, Power.RUNNING, 1, (leased,)))
    assert (differs(), differs(leased, noise)) == (True, False)
