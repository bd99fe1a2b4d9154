"""Images through the Compute API."""

import pytest

from tests.support.api import IMAGE
from tests.unit.conductor.api.image.uploads import create, id_of, upload


@pytest.fixture
def ids(api):
    snapshot = upload(
        api.member, b"[]" * 512, instance_uuid="s-1", image_type="snapshot", min_ram=9
    )
    return {"snapshot": id_of(snapshot), "empty": id_of(create(api.member, name="empty"))}


def test_an_image_is_shown_in_novas_form(api, ids):
    image = api.reader.get(f"/images/{ids['snapshot']}", expect=200).json["image"]
    assert (image["status"], image["progress"], image["minRam"]) == ("ACTIVE", 100, 9)
    assert (image["server"]["id"], image["OS-EXT-IMG-SIZE:size"]) == ("s-1", 1024)
    assert image in api.reader.get("/images/detail").json["images"]
    assert [each["id"] for each in api.stranger.get("/images").json["images"]] == [IMAGE.id]
    api.member.delete("/images/", expect=404)
    assert "2.35" in api.reader.get("/images", version="2.36", expect=404).message


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("status=saving", ["empty"]),
        ("status=nonsense", []),
        ("name=empty", ["empty"]),
        ("server=http://cloud.test/compute/servers/s-1", ["snapshot"]),
        ("type=snapshot&minRam=9", ["snapshot"]),
        ("minRam=10", []),
        ("changes-since=2200-01-01T00:00:00Z", []),
    ],
)
def test_filters(api, ids, query, expected):
    found = api.reader.get(f"/images?{query}", expect=200).json["images"]
    assert [image["id"] for image in found] == [ids[name] for name in expected]


def test_metadata_are_the_images_properties_and_pass_the_same_checks(api, ids):
    path = f"/images/{ids['empty']}/metadata"
    api.member.put(path, {"metadata": {"a": "1", "b": "2"}}, expect=200)
    api.member.post(path, {"metadata": {"c": "3"}}, expect=200)
    api.member.put(f"{path}/b", {"meta": {"b": "4"}}, expect=200)
    api.member.delete(f"{path}/a", expect=204)
    api.member.delete(f"{path}/a", expect=404)

    for key, value in (("hw_cpu_policy", "fast"), ("visibility", "public")):
        assert key in api.member.post(path, {"metadata": {key: value}}, expect=400).message
    assert api.reader.get(path).json == {"metadata": {"b": "4", "c": "3"}}
    assert api.reader.get(f"/image/v2/images/{ids['empty']}").json["c"] == "3"
