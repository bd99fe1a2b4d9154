import pytest

from hostler.ledger import images
from hostler.model.images import Image
from tests.support.api import IMAGE, PROJECT

IMAGES = "/image/v2/images"
TINY = IMAGE.id


@pytest.fixture(autouse=True)
def catalogue(api):
    with api.ledger.transaction() as tx:
        properties = {"os_distro": "debian", "status": "not this"}
        images.add(tx, Image(id="deb", name="a, b", properties=properties, created_at=60))
        images.add(
            tx, Image(id="ours", name=None, project_id=PROJECT, public=False, created_at=120)
        )


def listed(client, query=""):
    return [image["id"] for image in client.get(f"{IMAGES}?{query}", expect=200).json["images"]]


def test_an_image_is_shown_with_its_properties(api):
    image = api.reader.get(f"{IMAGES}/deb").json
    assert image in api.reader.get(IMAGES).json["images"]
    assert (image["os_distro"], image["status"]) == ("debian", "active")
    assert image["created_at"] == "1970-01-01T00:01:00Z"
    api.reader.get(f"{IMAGES}/tiny", expect=404)
    api.nobody.get(IMAGES, expect=401)


def test_a_private_image_is_for_its_project_and_admins(api):
    assert listed(api.reader) == listed(api.admin) == ["ours", "deb", TINY]
    assert listed(api.stranger) == ["deb", TINY]
    api.stranger.get(f"{IMAGES}/ours", expect=404)
    api.admin.get(f"{IMAGES}/ours", expect=200)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("name=tiny", [TINY]),
        ("name=None", []),
        ("id=in:deb,ours,none", ["ours", "deb"]),
        ('name=in:"a, b",tiny', ["deb", TINY]),
        ("visibility=private", ["ours"]),
        (f"visibility=all&owner={PROJECT}", ["ours"]),
        ("os_distro=debian&os_hidden=False&member_status=all", ["deb"]),
        ("os_hidden=True", []),
        ("tag=any", []),
        ("status=queued", []),
        ("created_at=gte:1970-01-01T00:01:00Z&created_at=lt:1970-01-01T00:02:00", ["deb"]),
        ("sort=name:asc", ["ours", "deb", TINY]),
        (
            "sort_key=visibility&sort_key=created_at&sort_dir=desc&sort_dir=asc",
            [TINY, "deb", "ours"],
        ),
    ],
)
def test_filters_and_order(api, query, expected):
    assert listed(api.reader, query) == expected


@pytest.mark.parametrize(
    "query",
    [
        "visibility=open",
        "size_min=big",
        "created_at=gt:soon",
        "sort_key=colour",
        "sort_dir=up",
        "marker=none",
        "limit=-1",
        'name=in:"open',
    ],
)
def test_a_bad_parameter_is_named(api, query):
    assert query.split("=")[0] in api.reader.get(f"{IMAGES}?{query}", expect=400).message


def test_next_links_walk_the_list(api):
    first = api.reader.get(f"{IMAGES}?limit=2").json
    assert first["next"] == "/v2/images?limit=2&marker=deb"
    second = api.reader.get(f"/image{first['next']}").json
    assert [image["id"] for image in second["images"]] == [TINY] and "next" not in second
