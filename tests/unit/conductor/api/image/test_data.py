import errno
import hashlib
import time
from urllib.parse import urlsplit

import pytest
from msgspec.structs import replace

from conductor.images import store
from conductor.images.sources import ImageSources
from hostler.auth.keys import replace_keys, rotate_keys
from hostler.images.files import SummingWriter
from hostler.ledger import quotas, schema, servers
from hostler.ledger.servers.states import save_states
from hostler.model.errors import Conflict, Unavailable
from hostler.model.guest_specs import TICKET_HEADER
from hostler.model.quotas import Usage
from hostler.model.servers import Rebuild, State, Task
from tests.support.api import FLAVOR, IMAGE, PROJECT
from tests.support.samples.disks import GB, MB, qcow2, raw
from tests.support.waiting import at_once
from tests.unit.conductor.api.image.uploads import IMAGES, create, id_of, stored, upload

CHUNKED = {"Transfer-Encoding": "chunked"}


def status_of(api, path):
    return api.admin.get(path).json["status"]


def holds_nothing(api):
    with api.ledger.read() as db:
        return not stored(api) and not db.execute(schema.image_files.select()).all()


def server_of(api, server_id):
    with api.ledger.read() as db:
        return servers.get_many(db, [server_id])[server_id]


def progress(api, server_id, **changes):
    server = replace(server_of(api, server_id), **changes)
    api.ledger.write(lambda tx: save_states(tx, [server]))


def source_for(api, server_id):
    [source] = ImageSources(api.conf).of([server_of(api, server_id)]).values()
    return source


def fetch(api, source, expect):
    headers = {TICKET_HEADER: source.ticket}
    return api.nobody.get(urlsplit(source.url).path, headers=headers, expect=expect).json


def refusal_to_boot(api, path):
    server = {"name": "vm", "flavorRef": FLAVOR.id, "imageRef": id_of(path)}
    return api.member.post("/servers", {"server": server}, expect=400).message


@pytest.mark.parametrize("headers", [None, CHUNKED])
def test_what_was_uploaded_comes_back(api, headers):
    data = raw(MB) + bytes(MB) + raw(MB) + bytes(9)
    path = create(api.member)
    api.member.get(f"{path}/file", expect=204)
    api.member.put(f"{path}/file", data, headers=headers, expect=204)
    image = api.reader.get(f"{IMAGES}?size_min={len(data)}").json["images"][0]
    assert (image["status"], image["size"], image["virtual_size"]) == ("active", *[len(data)] * 2)
    assert image["checksum"] == hashlib.md5(data).hexdigest()
    assert image["os_hash_value"] == hashlib.sha512(data).hexdigest()
    assert api.reader.get(f"{path}/file", expect=200).json == data
    api.stranger.get(f"{path}/file", expect=404)
    api.member.put(f"{path}/file", raw(), expect=409)
    api.member.delete(path, expect=204)
    assert holds_nothing(api)


def test_a_range_of_the_data(api):
    file = upload(api.member, b"0123456789") + "/file"
    for asked, part in {"2-4": b"234", "7-": b"789", "-2": b"89", "8-99": b"89"}.items():
        assert api.member.get(file, headers={"Range": f"bytes={asked}"}, expect=206).json == part
    for asked in ("10-", "4-2", "-", "0-1,3-4"):
        api.member.get(file, headers={"Range": f"bytes={asked}"}, expect=416)


@pytest.mark.parametrize(
    ("data", "headers", "status", "named"),
    [
        (qcow2(), None, 400, "its data is qcow2"),
        (b"", None, 400, "empty"),
        (raw(), {"X-OpenStack-Image-Size": "2000"}, 400, "announced 2000 bytes"),
        (raw(), {"X-OpenStack-Image-Size": "big"}, 400, "X-OpenStack-Image-Size"),
        (raw(MB + 1), None, 413, "max_size_mb"),
        (raw(MB + 1), CHUNKED, 413, "max_size_mb"),
    ],
    ids=["lie", "empty", "cut", "bad-size", "large", "large-chunked"],
)
def test_a_refused_upload_leaves_nothing_and_can_be_tried_again(
    make_api, data, headers, status, named
):
    api = make_api(images={"max_size_mb": 1})
    path = create(api.member)
    assert named in api.member.put(f"{path}/file", data, headers=headers, expect=status).message
    assert status_of(api, path) == "queued" and holds_nothing(api)
    api.member.put(f"{path}/file", raw(MB), expect=204)


def test_a_full_store_says_so(api, monkeypatch):
    def full(self):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(SummingWriter, "finish", full)
    assert "no room" in api.member.put(f"{create(api.member)}/file", raw(), expect=413).message
    assert holds_nothing(api)


def test_of_racing_uploads_one_wins(any_api):
    path, bodies = create(any_api.member), [raw(fill=bytes([n])) for n in range(1, 5)]
    statuses = at_once(lambda body: any_api.member.put(f"{path}/file", body).status, bodies)
    assert sorted(statuses) == [204, 409, 409, 409]
    assert stored(any_api) == [bodies[statuses.index(204)]]


def test_a_delete_overtakes_an_upload(api):
    path = create(api.member)

    def chunks():
        yield raw()
        assert status_of(api, path) == "saving"
        api.member.delete(path, expect=204)

    with pytest.raises(Conflict):
        api.operations.image_store.upload(id_of(path), chunks(), None)
    api.member.get(path, expect=404)
    assert holds_nothing(api)


def test_a_sweep_ends_the_upload_of_a_dead_conductor(api, monkeypatch):
    path, image_store = create(api.member), api.operations.image_store

    def chunks():
        yield raw()
        raise SystemExit

    monkeypatch.setattr(image_store, "_abort", lambda *_: None)  # the dead tidy nothing
    with pytest.raises(SystemExit):
        image_store.upload(id_of(path), chunks(), None)
    image_store.sweep()
    assert status_of(api, path) == "saving" and stored(api)
    api.ledger.clock = lambda: time.time() + store.LEASE_SECONDS
    image_store.sweep()
    assert status_of(api, path) == "queued" and holds_nothing(api)


def test_an_upload_that_was_given_up_cannot_spoil_the_next(api, monkeypatch):
    path = create(api.member)
    monkeypatch.setattr(store, "LEASE_SECONDS", -1)

    def stalling():
        yield raw(fill=b"old")
        api.operations.image_store.sweep()
        api.member.put(f"{path}/file", b"new", expect=204)

    with pytest.raises(Conflict):
        api.operations.image_store.upload(id_of(path), stalling(), None)
    assert api.member.get(f"{path}/file").json == b"new" and stored(api) == [b"new"]


def test_a_commit_whose_answer_was_lost_keeps_its_file(api, monkeypatch):
    path, write = create(api.member), api.ledger.write

    def unanswered(function):
        answer = write(function)
        if status_of(api, path) == "active":
            raise Unavailable("The connection was lost.")
        return answer

    monkeypatch.setattr(api.ledger, "write", unanswered)
    api.member.put(f"{path}/file", raw(), expect=503)
    assert api.member.get(f"{path}/file", expect=200).json == raw()


def test_a_server_needs_an_active_image_that_fits_its_disk(api):
    assert "is queued" in refusal_to_boot(api, create(api.member))
    large = upload(api.member, qcow2(GB + 512), disk_format="qcow2")
    assert "needs 2 GiB of disk, and the flavor has 1" in refusal_to_boot(api, large)
    path = upload(api.member, qcow2(GB), disk_format="qcow2")
    api.admin.post(f"{path}/actions/deactivate", expect=204)
    assert "is deactivated" in refusal_to_boot(api, path)
    api.member.get(f"{path}/file", expect=403)
    api.admin.post(f"{path}/actions/reactivate", expect=204)
    api.member.boot(imageRef=id_of(path))


def test_a_ticket_opens_one_image_for_a_while(api):
    one, other = (
        source_for(api, api.member.boot(imageRef=id_of(upload(api.member, data))))
        for data in (b"one", b"other")
    )
    assert fetch(api, one, 200) == b"one"
    assert one.ticket not in one.url + repr(one)
    for wrong in (other.ticket, f"9{one.ticket}", "", "\xb2.x", api.admin.token):
        fetch(api, replace(one, ticket=wrong), 401)
    api.ledger.clock = lambda: time.time() + api.conf.instance_build_timeout + 61
    fetch(api, one, 401)


def test_a_deleted_images_data_stays_while_a_server_uses_it(any_api):
    api, path = any_api, upload(any_api.member, raw())
    server_id = api.member.boot(imageRef=id_of(path))
    progress(api, server_id, state=State.ACTIVE, task=None)
    api.member.delete(path, expect=204)
    api.operations.image_store.sweep()
    assert server_of(api, server_id).state is State.ACTIVE
    assert fetch(api, source_for(api, server_id), 200) == raw()
    assert "could not be found" in refusal_to_boot(api, path)
    api.member.delete(f"/servers/{server_id}", expect=204)
    api.operations.image_store.sweep()
    assert holds_nothing(api)


def test_deleting_an_image_ends_the_builds_from_it(api):
    path = upload(api.member, raw())
    waiting, spawning = (api.member.boot(imageRef=id_of(path)) for _ in range(2))
    bystander = api.member.boot()
    progress(api, spawning, task=Task.SPAWNING, host="a", generation=1)
    api.member.delete(path, expect=204)
    for server_id in (waiting, spawning):
        server = api.member.get(f"/servers/{server_id}").json["server"]
        assert server["status"] == "ERROR"
        assert f"image {id_of(path)} was deleted" in server["fault"]["message"]
    assert (api.cloud.driven[-1].id, api.cloud.driven[-1].task) == (spawning, Task.ABANDONING)
    assert server_of(api, bystander).state is State.BUILDING
    with api.ledger.read() as db:
        assert quotas.usage(db, [PROJECT])[PROJECT] == Usage().plus(FLAVOR, 2)


def test_a_ticket_outlives_a_rotation_and_dies_with_its_key(api):
    source = source_for(api, api.member.boot(imageRef=id_of(upload(api.member, b"one"))))
    rotate_keys(api.conf.identity.key_repository, keep_seconds=3600)
    fetch(api, source, 200)
    replace_keys(api.conf.identity.key_repository)
    fetch(api, source, 401)


@pytest.mark.parametrize(
    ("settings", "base"),
    [
        ({"api": {"listen": "::1", "port": 80}}, "http://[::1]:80"),
        ({"api": {"ssl_cert_file": "/api.pem"}}, "https://127.0.0.1:8774"),
        ({"api": {"public_url": "https://front"}}, "https://front"),
        (
            {"api": {"public_url": "https://front"}, "images": {"agent_url": "http://back"}},
            "http://back",
        ),
    ],
)
def test_where_agents_are_sent(make_api, settings, base):
    api = make_api(**settings)
    source = source_for(api, api.member.boot(imageRef=id_of(upload(api.member, b"one"))))
    assert source.url.startswith(f"{base}/image/hostler/files/")


def test_a_rebuild_keeps_the_image_that_it_may_fall_back_to(api):
    path = upload(api.member, raw())
    server_id = api.member.boot(imageRef=id_of(path))
    former = server_of(api, server_id).spec
    wanted = replace(former, image=IMAGE)
    rebuild = Rebuild(generation=2, old_spec=former, new_spec=wanted, stay_off=False)
    rebuilding = {"state": State.ACTIVE, "task": Task.REBUILDING, "generation": 2}
    with api.ledger.transaction() as tx:
        tx.execute(schema.servers.update().values(spec=wanted, rebuild=rebuild, **rebuilding))
    api.member.delete(path, expect=204)
    assert stored(api) == [raw()]
