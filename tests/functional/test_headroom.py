"""The headroom that `hostler fleet` shows."""

import pytest

from tests.functional.steps.rebalance import printed


def fill(cloud):
    apart, together = cloud.member.group("anti-affinity"), cloud.member.group("affinity")
    layout = {
        "a": [(7, None), (1, apart)],
        "b": [(1, apart), (2, None), (2, None)],
        "c": [(2, None), (1, None)],
        "d": [(3, together), (3, together)],
    }
    for label, servers in layout.items():
        with cloud.only(cloud.host(label)):
            for gib, group in servers:
                assert cloud.member.boot(f"{gib}c/{gib}G", group).status == "ACTIVE"


@pytest.mark.databases("sqlite")
@pytest.mark.hosts(a="12c/12G", b="8c/8G", c="8c/8G", d="8c/8G")
def test_headroom_agrees_with_really_forcing_each_host_down(cloud):
    """`a` and `d` each have something that is hard to place: a size, or a group."""
    left = {}
    for host in cloud.fleet():
        fill(cloud)
        told = printed(cloud, "fleet")["headroom"]["hosts"]
        cloud.update_service(host, forced_down=True)
        cloud.command("drain", host, "--lose-disks")
        left[host] = cloud.claims().get(host, 0)
        assert left[host] == {loss["name"]: loss["stranded"] for loss in told["losses"]}.get(
            host, 0
        )

        cloud.update_service(host, forced_down=False, status="enabled")
        for server in cloud.servers():
            cloud.member.remove(server.id)
        cloud.await_violations()
    assert list(left.values()) == [1, 0, 0, 2]
