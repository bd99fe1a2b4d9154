"""Booting a server from another image, and from its own disk again."""

import pytest

from hostler.cli.client import Refused

pytestmark = pytest.mark.hosts(a="2c/2G")
on_sqlite = pytest.mark.databases("sqlite")


def new_image(cloud, **fields):
    client = cloud.member.client
    body = {"name": "tools", "disk_format": "raw", "container_format": "bare", **fields}
    image_id = client.image("POST", "/v2/images", body)["id"]
    client.put(f"/image/v2/images/{image_id}/file", b"[]" * 512, expect=204)
    return image_id


def after(cloud, server_id, action, arguments=None):
    cloud.member.act(server_id, action, arguments)
    return cloud.settled(server_id)


def test_an_unrescue_needs_neither_image(cloud):
    own, tools = new_image(cloud), new_image(cloud)
    server = cloud.member.boot(imageRef=own)
    cloud.member.client.image("DELETE", f"/v2/images/{own}")
    with pytest.raises(Refused, match=f"rescue_image_ref: image {own} could not be found"):
        cloud.member.act(server.id, "rescue")

    held = cloud.claims()
    body = {"rescue": {"rescue_image_ref": tools, "adminPass": "x"}}
    assert cloud.member.compute("POST", f"/servers/{server.id}/action", body) == {"adminPass": "x"}
    rescued = cloud.settled(server.id)
    assert (rescued.status, rescued.body["image"]["id"], cloud.claims()) == ("RESCUE", own, held)
    cloud.member.client.image("DELETE", f"/v2/images/{tools}")
    back = after(cloud, server.id, "unrescue")
    assert (back.status, back.body["image"]["id"]) == ("ACTIVE", own)


@on_sqlite
@pytest.mark.parametrize(
    ("fields", "cause"), [({"min_disk": 99}, "99 GiB"), ({"hw_firmware_type": "uefi"}, "firmware")]
)
def test_an_image_that_the_guest_could_not_boot_is_refused(cloud, fields, cause):
    server = cloud.member.boot()
    with pytest.raises(Refused, match=f"rescue_image_ref: .*{cause}.*400"):
        cloud.member.act(server.id, "rescue", {"rescue_image_ref": new_image(cloud, **fields)})
    assert cloud.server(server.id) == server


@on_sqlite
def test_only_an_unrescue_or_a_delete_is_taken_even_after_a_reboot_of_its_host(cloud):
    server = cloud.member.boot()
    with pytest.raises(Refused, match="409"):
        cloud.member.act(server.id, "unrescue")
    after(cloud, server.id, "rescue")
    cloud.hypervisor(server.host).reboot()
    cloud.advance(30)
    for action, arguments in {
        **dict.fromkeys(("rescue", "os-start", "os-stop", "pause", "suspend", "migrate")),
        "reboot": {"type": "HARD"},
        "createImage": {"name": "copy"},
        "rebuild": {"imageRef": server.body["image"]["id"]},
    }.items():
        with pytest.raises(Refused, match=r"vm_state rescued\. .*409"):
            cloud.admin.act(server.id, action, arguments)
    assert "Unrescue it" in cloud.command("drain", server.host, "--dry-run").stdout
    assert after(cloud, server.id, "unrescue").status == "ACTIVE"
    after(cloud, server.id, "rescue")
    cloud.member.remove(server.id)
    assert cloud.guests() == {}


@on_sqlite
@pytest.mark.parametrize("way_out", [("unrescue",), ("reboot", {"type": "HARD"})])
@pytest.mark.parametrize("step", ["rescue", "unrescue"])
def test_every_way_out_of_a_failure_boots_its_own_disk(cloud, step, way_out):
    server = cloud.member.boot()
    cloud.hypervisor(server.host).fail(step, times=1)
    failed = after(cloud, server.id, "rescue")
    failed = after(cloud, server.id, step) if step == "unrescue" else failed
    assert (failed.status, "Unrescue it" in failed.fault) == ("ERROR", True)
    with pytest.raises(Refused, match="may or may not be in rescue mode"):
        cloud.admin.act(server.id, "os-resetState", {"state": "active"})
    assert after(cloud, server.id, *way_out).status == "ACTIVE"
    last = cloud.events(server.id)[0]
    assert (last["event"], last["result"]) == ("compute_unrescue_instance", "Success")


@on_sqlite
def test_it_wakes_from_a_preemption_in_rescue_mode(cloud):
    batch = cloud.member.lease("2c/1G", start="best_effort", preemptible=True)
    (server_id,) = batch["servers"]
    cloud.settled(server_id)
    after(cloud, server_id, "rescue")
    urgent = cloud.member.lease("2c/1G", start="+00:00:10", duration="01:00:00")
    cloud.await_lease(batch, state="suspended")
    cloud.member.cancel(urgent)
    cloud.await_lease(batch, state="running")
    assert cloud.settled(server_id).status == "RESCUE"


@on_sqlite
@pytest.mark.hosts(a="2c/2G", b="2c/2G")
def test_an_evacuation_ends_it(cloud):
    server = cloud.member.boot()
    after(cloud, server.id, "rescue")
    cloud.update_service(server.host, forced_down=True)
    cloud.admin.act(server.id, "evacuate", {})
    assert cloud.settled(server.id).status == "SHUTOFF"
    assert after(cloud, server.id, "os-start").status == "ACTIVE"
