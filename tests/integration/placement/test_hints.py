"""Hints about the host, and a requested host."""

import pytest


@pytest.mark.backends("postgresql-rabbitmq")
@pytest.mark.hosts(a="64c/256G", b="4c/8G")
def test_different_host_outranks_the_weights_and_is_explained(cloud):
    first = cloud.member.boot()
    second = cloud.member.boot(hints={"different_host": first.id})
    assert (first.host, second.host) == (cloud.host("a"), cloud.host("b"))
    third = cloud.member.boot(hints={"different_host": [first.id, second.id]})
    assert third.status == "ERROR"
    assert cloud.explanation(third.id)["refusal"]["suggestion"]["setting"] == "different_host"
