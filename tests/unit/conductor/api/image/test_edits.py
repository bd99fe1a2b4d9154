import pytest

from hostler.ledger import images
from hostler.model.images import SIMULATED_ONLY, Image
from tests.support.api import IMAGE, OTHER_PROJECT, PROJECT
from tests.support.samples.disks import raw
from tests.unit.conductor.api.image.uploads import IMAGES, create, id_of, upload


def patch(client, path, expect, **values):
    """None removes."""
    operations = [
        {"op": "remove" if value is None else "add", "path": f"/{key}", "value": value}
        for key, value in values.items()
    ]
    return client.request("PATCH", path, operations, expect=expect)


def test_a_new_image_is_queued_and_open_only_to_its_makers(any_api):
    path = create(any_api.member, tags=["b", "a", "b"], hw_cpu_cores=2, note="<'\n../")
    image = any_api.reader.get(path).json
    assert (image["status"], image["visibility"], image["owner"]) == ("queued", "shared", PROJECT)
    assert (image["tags"], image["hw_cpu_cores"], image["note"]) == (["a", "b"], "2", "<'\n../")
    any_api.stranger.get(path, expect=404)


@pytest.mark.parametrize(
    ("fields", "status", "named"),
    [
        ({"disk_format": "vmdk"}, 400, "raw, qcow2"),
        ({"container_format": "ovf"}, 400, "container_format"),
        ({"visibility": "open"}, 400, "community"),
        ({"min_ram": -1}, 400, "min_ram"),
        ({"protected": 0}, 400, "protected"),
        ({"tags": ["t"] * 129}, 400, "tags"),
        ({"id": "../x"}, 400, "UUID"),
        ({"note": ["list"]}, 400, "note"),
        ({"note": "x" * 4097}, 400, "4096"),
        ({f"p{n}": "" for n in range(129)}, 400, "128 properties"),
        ({"hw_cpu_policy": "fast"}, 400, "hw_cpu_policy=fast"),
        ({"hw_cpu_polcy": "shared"}, 400, "hw_cpu_polcy"),
        ({"os_glance_failed_import": "a"}, 403, "reserved"),
        ({"status": "active"}, 403, "read-only"),
        ({"checksum": "0"}, 403, "read-only"),
        ({"visibility": "public"}, 403, "publicize_image"),
        ({"owner": OTHER_PROJECT}, 403, "admin"),
    ],
)
def test_a_create_and_an_update_refuse_alike(api, fields, status, named):
    assert named in api.member.post(IMAGES, fields, expect=status).message
    path = create(api.member)
    before = api.member.get(path).json
    if "id" not in fields:
        assert named in patch(api.member, path, status, name="new", **fields).message
    assert api.member.get(path).json == before


def test_fields_properties_and_tags_change(api):
    path = create(api.member, old="1")
    image = patch(api.member, path, 200, name="new", old=None, min_disk=3, **{"a~1b": "c"}).json
    assert (image["name"], image["min_disk"], image["a/b"]) == ("new", 3, "c")
    assert "old" not in image and image == api.member.get(path).json
    patch(api.member, path, 409, old=None)
    patch(api.member, path, 403, name=None)
    api.member.put(f"{path}/tags/t", expect=204)
    assert api.member.get(f"{IMAGES}?tag=t").json["images"][0]["id"] == id_of(path)
    api.member.delete(f"{path}/tags/t", expect=204)
    api.member.delete(f"{path}/tags/t", expect=404)


def test_a_format_is_fixed_by_the_upload(api):
    patch(api.member, create(api.member), 200, disk_format="qcow2")
    patch(api.member, upload(api.member, raw()), 403, disk_format="qcow2")


def test_a_public_image_is_for_all_to_read_and_its_owner_to_change(api):
    path = create(api.admin, visibility="public", owner=PROJECT)
    for client, target in ((api.stranger, path), (api.member, f"{IMAGES}/{IMAGE.id}")):
        client.get(target, expect=200)
        patch(client, target, 403, name="mine")
        client.put(f"{target}/file", raw(), expect=403)
        client.put(f"{target}/tags/t", expect=403)
        client.delete(target, expect=403)
    api.member.delete(path, expect=204)


def test_a_protected_image_stays_and_a_deleted_ones_id_is_never_reused(api):
    path = create(api.member, protected=True)
    api.admin.delete(path, expect=403)
    patch(api.member, path, 200, protected=False)
    api.member.delete(path, expect=204)
    api.member.get(path, expect=404)
    api.stranger.post(IMAGES, {"id": id_of(path).upper()}, expect=409)


def test_a_hidden_image_is_listed_only_on_request(api):
    image_id = id_of(create(api.member, os_hidden=True))
    assert [each["id"] for each in api.member.get(IMAGES).json["images"]] == [IMAGE.id]
    assert api.member.get(f"{IMAGES}?os_hidden=true").json["images"][0]["id"] == image_id


def test_an_image_without_data_stays_on_simulated_hosts(api):
    api.ledger.write(
        lambda tx: images.add(tx, Image(id="bare", name="", properties=SIMULATED_ONLY))
    )
    patch(api.admin, f"{IMAGES}/bare", 403, img_hv_type=None)
    patch(api.admin, f"{IMAGES}/bare", 403, img_hv_type="qemu")
    patch(api.admin, f"{IMAGES}/bare", 200, os_distro="debian")


def test_a_patch_may_be_in_the_form_of_its_older_media_type(api):
    path, draft = create(api.member), [{"replace": "/name", "value": "new"}]
    older = {"Content-Type": "application/openstack-images-v2.0-json-patch"}
    assert api.member.request("PATCH", path, draft, headers=older).json["name"] == "new"
    api.member.request("PATCH", path, draft, expect=400)


@pytest.mark.parametrize("method", ["GET", "DELETE"])
def test_an_empty_id_names_no_image(api, method):
    api.member.request(method, f"{IMAGES}/", expect=404)
    api.nobody.get("/image/", expect=300)
