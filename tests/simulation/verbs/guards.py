"""Ways to take out the guards of rebuilds, rescues, resets, detaches and passwords."""

from unittest import mock

from msgspec.structs import replace

from conductor.lifecycle import build, interfaces, rescue, reset
from hostler.model.servers import Server, Task


def _no_host_is_asked_about_disks():
    return mock.patch.object(build, "follow_disks", lambda server, _: server)


def _a_failed_rescue_is_forgotten():
    fail = rescue._fail
    return mock.patch.object(
        rescue, "_fail", lambda server, *why: fail(replace(server, rescue=None), *why)
    )


def _any_server_may_be_reset():
    return mock.patch.object(reset, "_obstacle", lambda *_: None)


def _a_port_goes_though_its_detach_fails():
    ended = interfaces._ended

    def forgetting(server, *rest):
        if server.task is Task.DETACHING:
            server = interfaces.without_nic(server, server.plugged_port_id)
        return ended(server, *rest)

    return mock.patch.object(interfaces, "_ended", forgetting)


def _passwords_stay():
    return mock.patch.object(Server, "awaits_config_drive", True)


WITHOUT = {
    "rebuild-doubts": _no_host_is_asked_about_disks,
    "rescue-doubts": _a_failed_rescue_is_forgotten,
    "reset-refusals": _any_server_may_be_reset,
    "failed-detaches": _a_port_goes_though_its_detach_fails,
    "spent-passwords": _passwords_stay,
}
