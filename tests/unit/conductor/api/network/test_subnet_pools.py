from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_network
from itertools import combinations
from random import Random

from tests.unit.conductor.api.network.addressing import (
    body_of,
    delete,
    ids,
    new_network,
    post,
    put,
    refusal,
)


def new_pool(client, *prefixes, **fields):
    return body_of(post(client, "subnetpool", prefixes=prefixes, **fields))


def take(client, pool=None, ip_version=4, **fields):
    fields |= {"subnetpool_id": pool["id"]} if pool else {"use_default_subnetpool": True}
    network_id = new_network(client)["id"]
    return post(client, "subnet", network_id=network_id, ip_version=ip_version, **fields)


def test_prefixes_are_merged_and_may_only_grow(api):
    pool = new_pool(api.member, "10.0.1.0/24", "10.0.0.0/24", "10.0.0.0/25")
    lengths = [pool[f"{which}_prefixlen"] for which in ("min", "default", "max")]
    assert (pool["prefixes"], pool["ip_version"], lengths) == (["10.0.0.0/23"], 4, [8, 8, 32])
    assert "covers" in put(api.member, "subnetpool", pool, prefixes=["10.0.0.0/24"]).message
    assert "IPv4" in put(api.member, "subnetpool", pool, prefixes=["fd00::/48"]).message
    assert "in that order" in put(api.member, "subnetpool", pool, min_prefixlen=24).message
    assert "at most 32" in put(api.member, "subnetpool", pool, max_prefixlen=33).message
    assert put(api.member, "subnetpool", pool, prefixes=["10.0.0.0/22"]).status == 200


def test_a_prefix_is_given_once_from_the_smallest_gap(api):
    member = api.member
    pool = new_pool(member, "10.0.0.0/23", min_prefixlen=24, max_prefixlen=28)
    named = body_of(take(member, pool, cidr="10.0.1.128/26"))
    assert body_of(take(member, pool, prefixlen=26))["cidr"] == "10.0.1.192/26"
    assert body_of(take(member, pool))["cidr"] == "10.0.0.0/24"
    assert "409 The subnet pool" in refusal(take(member, pool))
    assert take(member, pool, cidr="10.0.1.128/28").status == 409
    assert take(member, pool, cidr="10.5.0.0/28").status == 409
    assert "from 24 to 28" in take(member, pool, prefixlen=29).message
    assert take(member, pool, ip_version=6).status == 400
    assert delete(member, "subnetpool", pool).status == 400
    delete(member, "subnet", named)
    assert take(member, pool, cidr="10.0.1.128/28").status == 201


def test_a_prefix_is_refused_only_if_no_such_one_is_free(api):
    random, whole, held = Random(1), ip_network("10.0.0.0/25"), {}
    pool = new_pool(api.member, str(whole), "10.0.1.0/28")
    for _ in range(60):
        if held and random.random() < 0.3:
            delete(api.member, "subnet", held.pop(random.choice(sorted(held))))
            continue
        length = random.randrange(26, 31)
        reply = take(api.member, pool, prefixlen=length)
        parts = (part for part in map(ip_network, pool["prefixes"]) if part.prefixlen <= length)
        every = [each for part in parts for each in part.subnets(new_prefix=length)]
        free = [each for each in every if not any(map(each.overlaps, held))]
        assert (reply.status == 201) == bool(free)
        if free:
            cidr = ip_network(body_of(reply)["cidr"])
            assert cidr in free
            held[cidr] = body_of(reply)


def test_racing_subnets_get_different_prefixes(any_api):
    pool = new_pool(any_api.member, "fd00::/62")
    with ThreadPoolExecutor(6) as threads:
        replies = list(threads.map(lambda _: take(any_api.member, pool, 6), range(6)))
    assert sorted(reply.status for reply in replies) == [201] * 4 + [409] * 2
    given = [ip_network(body_of(reply)["cidr"]) for reply in replies if reply.status == 201]
    assert not any(one.overlaps(other) for one, other in combinations(given, 2))


def test_each_project_has_its_own_quota_of_the_default_pool(api):
    assert "no default subnet pool" in take(api.member).message
    usual = {"shared": True, "is_default": True, "default_prefixlen": 24}
    pool = new_pool(api.admin, "10.0.0.0/16", default_quota=300, **usual)
    assert post(api.admin, "subnetpool", prefixes=["10.1.0.0/16"], **usual).status == 400
    assert body_of(take(api.member))["subnetpool_id"] == pool["id"]
    assert "256 requested, and 256 already in use" in take(api.member).message
    assert take(api.member, prefixlen=27).status == take(api.stranger).status == 201


def test_only_an_admin_shares_a_pool(api):
    for right in ("shared", "is_default"):
        assert (
            post(api.member, "subnetpool", prefixes=["10.0.0.0/8"], **{right: True}).status == 403
        )
    private = new_pool(api.member, "10.0.0.0/8")
    shared = new_pool(api.admin, "10.0.0.0/8", shared=True)
    assert ids(api.stranger, "subnetpool") == [shared["id"]]
    assert take(api.stranger, private).status == 404
    assert delete(api.stranger, "subnetpool", shared).status == 403
