"""What a create writes under the lock does not grow with its servers times its metadata."""

import time

import sqlalchemy as sa

from conductor.purging import Purger
from hostler.ledger import schema

METADATA = {f"{number:0255}": "x" * 255 for number in range(128)}


def stored_characters(api):
    columns = schema.servers.c.labels, schema.shared_metadata.c.metadata
    with api.ledger.read() as db:
        return sum(
            db.execute(sa.select(sa.func.sum(sa.func.length(c)))).scalar() or 0 for c in columns
        )


def listed(api):
    return api.member.get("/servers/detail", expect=200).json["servers"]


def test_large_metadata_is_stored_once_and_is_still_each_servers_own(any_api):
    api = any_api
    first = api.member.boot(max_count=10, metadata=METADATA)
    assert stored_characters(api) < 2 * 128 * 510
    assert [server["metadata"] for server in listed(api)] == [METADATA] * 10

    api.member.put(f"/servers/{first}/metadata", {"metadata": {}}, expect=200)
    api.member.put(f"/servers/{listed(api)[0]['id']}", {"server": {"name": "new"}}, expect=200)
    assert [server["metadata"] for server in listed(api)] == [*[METADATA] * 9, {}]


def test_shared_metadata_is_purged_with_the_last_of_its_servers(api):
    api.member.boot(max_count=10, metadata=METADATA)
    last, *others = listed(api)
    for gone, left in (others, [METADATA]), ([last], []):
        for server in gone:
            api.member.delete(f"/servers/{server['id']}", expect=204)
        api.ledger.clock = lambda: time.time() + 31 * 86_400
        Purger(api.conf, api.ledger).purge()
        api.ledger.clock = time.time
        assert [server["metadata"] for server in listed(api)] == left
    assert stored_characters(api) == 0
