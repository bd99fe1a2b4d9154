import fastjsonschema

from tests.support.api import OTHER_PROJECT
from tests.unit.conductor.api.image.uploads import IMAGES, create, upload


def test_each_schema_has_just_the_fields_of_its_replies(api):
    path = upload(api.member, b"[]" * 512, tags=["a"])
    create(api.member, disk_format=None, container_format=None, name=None, note="a")
    member = api.member.post(f"{path}/members", {"member": OTHER_PROJECT}).json
    lists = api.member.get(f"{IMAGES}?limit=2").json, api.member.get(f"{path}/members").json

    for reply in (api.member.get(path).json, member, *lists):
        schema = api.reader.get(f"/image{reply['schema']}", expect=200).json
        assert schema["properties"].keys() == reply.keys()
        fastjsonschema.validate(schema, reply)
    assert "members" in api.reader.get("/image/v2/schemas/task", expect=404).message
