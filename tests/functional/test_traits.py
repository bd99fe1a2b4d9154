"""Required and forbidden traits."""

import pytest

from tests.support.sizes import shape


@pytest.mark.backends("postgresql-rabbitmq")
@pytest.mark.hosts(a=shape("64c/256G", traits="CUSTOM_SLOW"), b="2c/2G")
def test_a_forbidden_trait_holds_when_it_is_the_only_one(cloud):
    """https://bugs.launchpad.net/bugs/1821824"""
    flavor = cloud.flavor("2c/2G", {"trait:CUSTOM_SLOW": "forbidden"})
    first, second = (cloud.member.boot(flavorRef=flavor) for _ in range(2))
    assert (first.status, first.host, second.status) == ("ACTIVE", cloud.host("b"), "ERROR")
    (need,) = cloud.unmet(second.id)[cloud.host("a")]
    assert (need["rule"], need["outlook"]) == ("traits", "never")
    assert "CUSTOM_SLOW" in need["wants"]
    assert cloud.claims() == {cloud.host("b"): 1}


@pytest.mark.backends("mariadb-redis")
@pytest.mark.hosts(a="64c/256G", b=shape("2c/2G", traits="CUSTOM_FAST"))
def test_a_required_trait_outranks_the_weights_and_a_missing_one_is_named(cloud):
    fast = {"trait:CUSTOM_FAST": "required"}
    assert cloud.member.boot(flavorRef=cloud.flavor("1c/1G", fast)).host == cloud.host("b")
    both = cloud.flavor("1c/1G", fast | {"trait:CUSTOM_QUIET": "required"})
    refused = cloud.member.boot(flavorRef=both)
    assert "CUSTOM_QUIET" in refused.fault
    refusal = cloud.explanation(refused.id)["refusal"]
    assert (refusal["outlook"], refusal["suggestion"]["setting"]) == ("never", "trait:CUSTOM_QUIET")
