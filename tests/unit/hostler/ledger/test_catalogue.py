"""Flavors, images, groups and quota limits."""

import pytest
from msgspec.structs import replace

from hostler.ledger import flavors, images, quotas, server_groups, servers
from hostler.ledger.images import search as image_search
from hostler.model.images import Image
from hostler.model.searches import FlavorSearch, ImageSearch
from tests.support import values


def flavor_ids(db, **search):
    return [flavor.id for flavor in flavors.page(db, FlavorSearch(**search), None, 10)]


@pytest.mark.parametrize("descending", [False, True])
def test_flavor_pages_neither_skip_nor_repeat_ties(any_ledger, descending):
    search = FlavorSearch(order_by="vcpus", descending=descending)
    with any_ledger.transaction() as tx:
        for name, vcpus in {"a": 2, "b": 1, "c": 2, "d": 2, "e": 1}.items():
            flavors.add(tx, values.flavor(vcpus, id=name, name=name))
        seen = []
        while found := flavors.page(tx, search, seen[-1] if seen else None, 2):
            seen += found
    assert "".join(flavor.id for flavor in seen) == ("dcaeb" if descending else "beacd")


def test_a_private_flavor_is_listed_while_it_is_granted(any_ledger):
    with any_ledger.transaction() as tx:
        flavors.add(tx, values.flavor(id="open", name="open"))
        flavors.add(tx, values.flavor(1, 2048, 20, id="secret", name="secret", public=False))
        flavors.grant(tx, "secret", "ours")
        assert flavor_ids(tx, usable_by="ours") == ["open", "secret"]
        assert flavor_ids(tx, usable_by="theirs") == flavor_ids(tx, public=True) == ["open"]
        assert flavor_ids(tx, min_memory_mb=2048) == flavor_ids(tx, min_root_gb=2) == ["secret"]
        flavors.revoke(tx, "secret", "ours")
        assert flavor_ids(tx, usable_by="ours") == ["open"]


def test_a_flavor_is_saved_and_then_deleted_with_its_grants(any_ledger):
    flavor = values.flavor(id="f", name="Name", public=False)
    changed = replace(flavor, description="é", extra_specs={"a:b": "c"})
    with any_ledger.transaction() as tx:
        flavors.add(tx, flavor)
        flavors.grant(tx, "f", "ours")
        flavors.save(tx, changed)
        assert flavors.get_many(tx, ["f"]) == {"f": changed}
        assert flavors.name_taken(tx, "Name") and not flavors.name_taken(tx, "name")
        flavors.delete(tx, "f")
        assert not flavors.get_many(tx, ["f"]) and not flavors.grants(tx, ["f"])


def test_a_project_sees_public_images_and_its_own(any_ledger):
    with any_ledger.transaction() as tx:
        images.add(tx, Image(id="public", name=None))
        for owner in ("ours", "theirs"):
            images.add(tx, Image(id=owner, name=None, project_id=owner, public=False))
        for project, expected in {"ours": "ours public", None: "ours public theirs"}.items():
            search = ImageSearch(visible_to=project, order=[("id", False)])
            assert [image.id for image in image_search.find(tx, search)] == expected.split()


def test_groups_are_paged_and_counted_by_project(any_ledger):
    made = [values.group("affinity", project_id=owner) for owner in "abaa"]
    with any_ledger.transaction() as tx:
        for group in made:
            server_groups.add(tx, group)
        assert server_groups.page(tx, "a", 1, 1) == [made[2]]
        assert server_groups.page(tx, None, 0, 10) == made
        assert server_groups.page(tx, "a", 0, 10, after_id=made[0].id) == made[2:]
        assert [server_groups.count(tx, owner) for owner in "abc"] == [3, 1, 0]


def test_deleting_a_group_frees_only_its_own_members(any_ledger):
    gone, kept = values.group("affinity"), values.group("affinity")
    freed, member = values.server(group_id=gone.id), values.server(group_id=kept.id)
    with any_ledger.transaction() as tx:
        server_groups.add(tx, gone)
        server_groups.add(tx, kept)
        servers.add(tx, [freed, member])
        server_groups.delete(tx, gone.id)
        assert server_groups.page(tx, None, 0, 10) == [kept]
        found = servers.get_many(tx, [freed.id, member.id])
    assert (found[freed.id].group_id, found[member.id].group_id) == (None, kept.id)


def test_limits_are_set_one_by_one_and_cleared_together(any_ledger):
    defaults = {"cores": -1, "ram": -1, "instances": -1}
    with any_ledger.transaction() as tx:
        quotas.set_limits(tx, quotas.ALL_PROJECTS, {"instances": 5})
        quotas.set_limits(tx, "p", {"cores": 1, "ram": 2})
        quotas.set_limits(tx, "p", {"ram": 3})
        quotas.set_limits(tx, "p", {})
        assert quotas.limits_on_user(tx, "p", "", defaults) == {
            "cores": 1,
            "ram": 3,
            "instances": 5,
        }
        quotas.clear_limits(tx, ["instances", "cores", "ram"], project_id="p")
        assert quotas.limits_on_user(tx, "p", "", defaults) == defaults | {"instances": 5}
