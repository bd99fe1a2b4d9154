"""A build that fails on its host gives back its claim, and is tried elsewhere."""

import pytest

from tests.functional.steps.failed_builds import failed_on


@pytest.mark.hosts(a="8c/16G", b="4c/8G")
def test_a_failed_build_moves_on_and_keeps_no_claim(cloud):
    """https://bugs.launchpad.net/bugs/1712718"""
    a, b = cloud.host("a"), cloud.host("b")
    cloud.hypervisor(a).fail_builds(1)
    server = cloud.member.boot("2c/4G")
    assert (server.status, server.host) == ("ACTIVE", b)
    assert (cloud.claims(), cloud.guests()) == ({b: 1}, {b: [server.id]})
    assert failed_on(cloud, server.id) == [a]
