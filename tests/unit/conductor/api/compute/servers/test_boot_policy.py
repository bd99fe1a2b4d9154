"""Policy decides who may use which flavor and image."""

import yaml

from hostler.ledger import flavors
from tests.support import values
from tests.support.api import FLAVOR
from tests.support.samples.disks import raw
from tests.unit.conductor.api.compute.servers.test_rebuild import Subject
from tests.unit.conductor.api.image.uploads import id_of, upload


def with_policy(make_api, tmp_path, overrides):
    file = tmp_path / "policy.yaml"
    file.write_text(yaml.safe_dump(overrides))
    return make_api(oslo_policy={"policy_file": str(file)})


def boot(client, flavor_id, image_id, expect):
    server = {"name": "vm", "flavorRef": flavor_id, "imageRef": image_id}
    return client.post("/servers", {"server": server}, expect=expect)


def test_policy_says_who_boots_from_what_is_private(make_api, tmp_path):
    api = with_policy(make_api, tmp_path, {"context_is_admin": "role:member and not role:admin"})
    api.ledger.write(lambda tx: flavors.add(tx, values.flavor(id="private", public=False)))
    image_id = id_of(upload(api.stranger, raw()))
    boot(api.member, "private", image_id, 202)
    assert "flavor private could not" in boot(api.admin, "private", image_id, 400).message
    assert f"image {image_id} could not" in boot(api.admin, FLAVOR.id, image_id, 400).message


def test_a_rule_on_reading_an_image_sees_its_owner(make_api, tmp_path):
    api = with_policy(make_api, tmp_path, {"download_image": "project_id:%(project_id)s"})
    path = upload(api.member, raw())
    api.admin.patch(path, [{"op": "replace", "path": "/visibility", "value": "public"}], expect=200)
    api.member.get(f"{path}/file", expect=200)
    api.stranger.get(f"{path}/file", expect=403)


def test_only_an_admin_puts_data_on_a_disk_that_is_not_claimed(api, land):
    api.ledger.write(lambda tx: flavors.add(tx, values.flavor(root_gb=0, id="zero")))
    image_id = id_of(upload(api.member, raw()))
    assert "disk of 0" in boot(api.member, "zero", image_id, 403).message
    boot(api.admin, "zero", image_id, 202)
    subject = Subject(api, land(api, api.member.boot(flavorRef="zero")))
    assert "disk of 0" in subject.rebuild(image_id, expect=403).message
    api.admin.post(f"{subject.path}/action", {"rebuild": {"imageRef": image_id}}, expect=202)
