"""`createImage` and `createBackup`, and the routes by which a host sends the data."""

import hashlib

import pytest

from conductor.images.sources import ImageSources, issue_ticket
from hostler.auth.keys import load_keys
from hostler.ledger import images, servers
from hostler.model.guest_specs import TICKET_HEADER, UploadOffer
from hostler.model.guests import Power
from hostler.model.images import Image
from hostler.model.servers import State

BACKUP = {"name": "b", "backup_type": "daily", "rotation": 2}
DISK = b"disk" * 128


def ask(api, server_id, body, **options):
    return api.member.post(f"/servers/{server_id}/action", body, **options)


def own_images(api):
    return api.member.get(f"/image/v2/images?owner={api.member.project_id}").json["images"]


@pytest.mark.parametrize(
    ("body", "location", "task_state"),
    [
        ({"createImage": {"name": "a"}}, "/image/v2/images/", "image_snapshot"),
        ({"createBackup": BACKUP}, "/compute/v2.1/images/", "image_backup"),
        ({"createBackup": BACKUP | {"rotation": "0"}}, None, "image_backup"),
    ],
)
def test_the_reply_names_the_image_as_its_microversion_does(api, land, body, location, task_state):
    old = ask(api, land(api, api.member.boot()), body, version="2.44", expect=202)
    (image,) = own_images(api)
    assert old.headers.get("location") == (location and f"http://cloud.test{location}{image['id']}")
    assert not old.json

    server_id = land(api, api.member.boot())
    new = ask(api, server_id, body, version="2.45", expect=202)
    assert "location" not in new.headers
    assert {image["id"], new.json["image_id"]} == {each["id"] for each in own_images(api)}
    shown = api.member.get(f"/servers/{server_id}").json["server"]
    assert (shown["status"], shown["OS-EXT-STS:task_state"]) == ("ACTIVE", task_state)
    history = api.member.get(f"/servers/{server_id}/os-instance-actions").json["instanceActions"]
    assert history[0]["action"] == next(iter(body))


@pytest.mark.parametrize(
    ("count", "metadata", "version", "status", "said"),
    [
        (0, {"hw_disk_bus": "floppy"}, "2.45", 400, "hw_disk_bus"),
        (0, {"os_glance_x": "1"}, "2.45", 403, "reserved"),
        (0, {"status": "active"}, "2.45", 400, "status is a field"),
        (129, {}, "2.38", 403, "metadata"),
        (128, {}, "2.39", 400, "128 properties"),
    ],
)
def test_bad_metadata_makes_no_image(api, land, count, metadata, version, status, said):
    given = {"name": "a", "metadata": metadata | {f"k{n}": "" for n in range(count)}}
    reply = ask(api, land(api, api.member.boot()), {"createImage": given}, version=version)
    assert (reply.status, said in reply.message, own_images(api)) == (status, True, [])


def test_a_server_with_no_disk_to_save_makes_no_image(api, land):
    for server_id in (api.member.boot(), land(api, api.member.boot(), state=State.ERROR)):
        ask(api, server_id, {"createImage": {"name": "a"}}, expect=409)
    assert own_images(api) == []


def test_a_guest_that_must_be_frozen_and_has_no_channel_is_saved_only_at_rest(api, land):
    strict = Image(
        id="1" * 8 + "-1111" * 3 + "-" + "1" * 12, name="", properties={"os_require_quiesce": "Yes"}
    )
    api.ledger.write(lambda tx: images.add(tx, strict))
    body = {"createImage": {"name": "a"}}
    running = land(api, api.member.boot(imageRef=strict.id))
    assert "os_require_quiesce" in ask(api, running, body, expect=409).message
    stopped = land(api, api.member.boot(imageRef=strict.id), state=State.STOPPED, power=Power.OFF)
    ask(api, stopped, body, expect=202)


@pytest.mark.parametrize(
    ("rule", "statuses"), [("add_image", (403, 403)), ("delete_image", (202, 403))]
)
def test_the_image_apis_rules_hold_too(make_api, land, tmp_path, rule, statuses):
    (policy := tmp_path / "policy.yaml").write_text(f'{rule}: "role:admin"')
    api = make_api(oslo_policy={"policy_file": str(policy)})
    bodies = {"createImage": {"name": "a"}}, {"createBackup": BACKUP}
    assert tuple(ask(api, land(api, api.member.boot()), b).status for b in bodies) == statuses


@pytest.fixture
def target(api, land):
    server_id = land(api, api.member.boot())
    reply = ask(api, server_id, {"createImage": {"name": "a"}}, version="2.45")
    saving = api.cloud.read(servers.get_many, [server_id]).values()
    return api.cloud.read(ImageSources(api.conf).targets, saving)[reply.json["image_id"]]


def send(api, target, method="PUT", data=DISK, ticket=None, **offered):
    sums = {"disk_format": "raw", "size": len(DISK), "sha512": hashlib.sha512(DISK).hexdigest()}
    query = UploadOffer(**sums | offered, simulated=False).query
    path, headers = (
        f"/image/hostler/uploads/{target.id}?{query}",
        {TICKET_HEADER: ticket or target.ticket},
    )
    return api.nobody.request(method, path, data if method == "PUT" else None, headers=headers)


def test_a_snapshot_takes_its_data_once_and_from_its_host_alone(api, target):
    own = f"/image/v2/images/{target.id}/file"
    assert "its server's host" in api.member.put(own, DISK, expect=409).message
    assert send(api, target, "POST").json == {"whole": False}
    assert send(api, target).json == send(api, target, "POST").json == {"whole": True}
    assert send(api, target).status == 409
    assert api.member.get(own).json == DISK


def test_a_ticket_opens_one_image_for_one_purpose_and_for_a_while(api, target):
    keys = load_keys(api.conf.identity.key_repository)
    for name in ("upload:another", target.id):
        assert send(api, target, ticket=issue_ticket(keys, name, api.cloud.now + 60)).status == 401
    api.cloud.now += api.conf.instance_build_timeout + 120
    assert send(api, target).status == send(api, target, "POST").status == 401


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"data": DISK[::-1]}, 409),
        ({"data": DISK[:-1]}, 400),
        ({"disk_format": "qcow2"}, 400),
        ({"disk_format": "vmdk"}, 400),
        ({"size": 0}, 400),
        ({"size": "many"}, 400),
        ({"size": 2**62}, 413),
    ],
)
def test_data_that_is_not_as_announced_is_refused_and_may_come_again(api, target, changes, status):
    assert send(api, target, **changes).status == status
    assert [image["status"] for image in own_images(api)] == ["queued"]
    assert send(api, target).status == 200
