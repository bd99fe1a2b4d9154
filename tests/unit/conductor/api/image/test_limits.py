"""What one project may keep in the store."""

import pytest

from conductor.images import store
from tests.support.samples.disks import MB, raw
from tests.unit.conductor.api.image.uploads import IMAGES, create, id_of, stored, upload

CHUNKED = {"Transfer-Encoding": "chunked"}


@pytest.fixture
def api(make_api):
    return make_api(images={"max_per_project": 2, "max_project_size_mb": 1})


def test_a_project_has_only_so_many_images(api):
    first, _ = create(api.member), create(api.member)
    assert "max_per_project" in api.member.post(IMAGES, {}, expect=413).message
    create(api.stranger)
    api.member.delete(first, expect=204)
    create(api.member)


@pytest.mark.parametrize("headers", [None, CHUNKED])
def test_a_project_has_only_so_much_room(api, headers):
    half = raw(MB // 2)
    api.member.put(f"{create(api.member)}/file", half, headers=headers, expect=204)
    file = f"{create(api.member)}/file"
    refusal = api.member.put(file, half + b"!", headers=headers, expect=413)
    assert "max_project_size_mb" in refusal.message and stored(api) == [half]
    api.member.put(file, half, headers=headers, expect=204)
    upload(api.stranger, half)


@pytest.mark.parametrize("announced", [MB, None])
def test_an_upload_under_way_holds_its_room(api, announced):
    slow, other = create(api.member), create(api.member)

    def chunks():
        api.member.put(f"{other}/file", raw(), expect=413)
        yield raw(MB)

    api.operations.image_store.upload(id_of(slow), chunks(), announced)


def test_an_upload_cannot_outgrow_what_it_announced(api):
    headers = CHUNKED | {"X-OpenStack-Image-Size": "1"}
    refusal = api.member.put(f"{create(api.member)}/file", raw(), headers=headers, expect=400)
    assert "brought more" in refusal.message


def test_an_upload_of_unstated_size_holds_only_about_what_it_has_sent(api, monkeypatch):
    monkeypatch.setattr(store, "STEP_BYTES", MB // 4)
    slow, other = create(api.member), create(api.member)

    def chunks():
        yield raw(MB // 4)
        api.member.put(f"{other}/file", raw(MB // 4), headers=CHUNKED, expect=204)
        yield from [raw(MB // 4)] * 2

    api.operations.image_store.upload(id_of(slow), chunks(), None)
    assert api.member.get(slow).json["size"] == 3 * MB // 4
