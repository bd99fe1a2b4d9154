"""Servers whose guests their hypervisor has paused."""

from hostler.model.guests import Power, PowerReport


def test_a_server_on_a_full_disk_shows_as_paused_with_its_cause(api, land):
    full, well = (land(api, api.member.boot()) for _ in range(2))

    def shown():
        return api.member.get(f"/servers/{full}", version="2.96").json["server"]

    def listed(status):
        return [s["id"] for s in api.member.get(f"/servers?status={status}").json["servers"]]

    api.endpoint.report_power("host-1", PowerReport(full, Power.DISK_FULL, 0))
    assert (shown()["status"], shown()["OS-EXT-STS:power_state"]) == ("PAUSED", 3)
    assert "its host's disk is full" in shown()["fault"]["message"]
    assert (listed("PAUSED"), listed("ACTIVE"), listed("UNKNOWN")) == ([full], [well], [])
    api.endpoint.report_power("host-1", PowerReport(full, Power.RUNNING, 0))
    assert (shown()["status"], "fault" in shown(), listed("PAUSED")) == ("ACTIVE", False, [])
