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
