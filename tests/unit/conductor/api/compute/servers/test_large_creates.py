"""What a create of many servers may do under the write lock."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import sqlalchemy as sa

from conductor.purge import Purger
from hostler.ledger import schema
from hostler.runtime.fair_semaphore import FairSemaphore
from tests.support.api import FLAVOR, IMAGE
from tests.support.waiting import until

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


def test_a_create_of_too_many_tags_in_all_is_refused(api):
    server = {"name": "vm", "flavorRef": FLAVOR.id, "imageRef": IMAGE.id, "networks": "none"}
    server |= {"max_count": 161, "tags": [str(number) for number in range(50)]}
    refusal = api.member.post("/servers", {"server": server}, version="2.96", expect=400)
    assert "at most 160 of them" in refusal.message and listed(api) == []


def test_large_creates_go_one_at_a_time_and_a_small_one_passes_them(api, monkeypatch):
    release, begun, create = threading.Event(), [], api.operations.servers.create

    def held_up(order):
        if order.max_count > 1:
            begun.append(order)
            assert release.wait(30)
        return create(order)

    monkeypatch.setattr(api.operations.servers, "create", held_up)
    waiting, take = [], FairSemaphore.take

    def noted(shares, owner, cost=1):
        waiting.append(lambda: shares.waiting(owner))
        return take(shares, owner, cost)

    monkeypatch.setattr(FairSemaphore, "take", noted)
    with ThreadPoolExecutor(2) as pool:
        try:
            large = [pool.submit(who.boot, max_count=9) for who in (api.member, api.stranger)]
            until(lambda: len(begun) + any(each() for each in waiting[:]) == 2, "both to arrive")
            api.member.boot()
            assert len(begun) == 1
        finally:
            release.set()
    assert all(each.result() for each in large)
