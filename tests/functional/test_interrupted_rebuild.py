"""A rebuild whose result is never heard may or may not have taken effect."""

from contextlib import contextmanager

import pytest

from compute_agent.drivers import DriverError
from compute_agent.drivers.simulated import SimulatedDriver
from hostler.cli.client import Refused
from hostler.cli.local.seed import IMAGE_NAMES
from tests.functional.test_rescue import new_image

pytestmark = [
    pytest.mark.hosts(a="2c/2G"),
    pytest.mark.options(DEFAULT={"instance_build_timeout": 30}),
    pytest.mark.parametrize("took_effect", [True, False]),
]
OLD = next(iter(IMAGE_NAMES))


@contextmanager
def unheard_rebuild(cloud, server_id, image_id, took_effect):
    with cloud.network.dropping("report_result" if took_effect else "perform"):
        cloud.member.act(server_id, "rebuild", {"imageRef": image_id})
        cloud.settle()
        yield


def shown(cloud, server_id):
    server = cloud.settled(server_id)
    return server.status, server.body["image"]["id"]


def test_after_a_delete_that_fails(cloud, monkeypatch, took_effect):
    def stuck(*_):
        raise DriverError("The guest is stuck.")

    server_id, new = cloud.member.boot().id, new_image(cloud)
    monkeypatch.setattr(SimulatedDriver, "destroy", stuck)
    with unheard_rebuild(cloud, server_id, new, took_effect):
        cloud.member.delete(server_id)
    real = new if took_effect else OLD
    assert shown(cloud, server_id) == ("ERROR", real)
    cloud.member.act(server_id, "reboot", {"type": "HARD"})
    assert shown(cloud, server_id) == ("ACTIVE", real)


@pytest.mark.databases("sqlite")
def test_after_it_times_out_and_so_does_another(cloud, took_effect):
    server_id, first, second = cloud.member.boot().id, new_image(cloud), new_image(cloud)
    with unheard_rebuild(cloud, server_id, first, took_effect):
        assert shown(cloud, server_id) == ("ERROR", OLD)
        with unheard_rebuild(cloud, server_id, second, took_effect=False):
            assert shown(cloud, server_id) == ("ERROR", OLD)
            with pytest.raises(Refused, match="either image"):
                cloud.admin.act(server_id, "os-resetState", {"state": "active"})
            cloud.member.act(server_id, "reboot", {"type": "HARD"})
    assert shown(cloud, server_id) == ("ACTIVE", first if took_effect else OLD)
