"""Required and forbidden traits."""

import pytest

from tests.support.sizes import shape


@pytest.mark.databases("maria")
@pytest.mark.hosts(a="64c/256G", b=shape("2c/2G", traits="CUSTOM_FAST"))
def test_a_required_trait_outranks_the_weights_and_a_missing_one_is_named(cloud):
    fast = {"trait:CUSTOM_FAST": "required"}
    assert cloud.member.boot(flavorRef=cloud.flavor("1c/1G", fast)).host == cloud.host("b")
    both = cloud.flavor("1c/1G", fast | {"trait:CUSTOM_QUIET": "required"})
    refused = cloud.member.boot(flavorRef=both)
    assert "CUSTOM_QUIET" in refused.fault
    refusal = cloud.explanation(refused.id)["refusal"]
    assert (refusal["outlook"], refusal["suggestion"]["setting"]) == ("never", "trait:CUSTOM_QUIET")
