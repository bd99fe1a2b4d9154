"""Ways to take out the guards of rebuilds, rescues, resets and passwords."""

from unittest import mock

from msgspec.structs import replace

from conductor.lifecycle import build, rescue, reset
from hostler.model.servers import Server


def _no_host_is_asked_about_disks():
    return mock.patch.object(build, "follow_disks", lambda server, _: server)


def _a_failed_rescue_is_forgotten():
    fail = rescue._fail
    return mock.patch.object(
        rescue, "_fail", lambda server, *why: fail(replace(server, rescue=None), *why)
    )


def _any_server_may_be_reset():
    return mock.patch.object(reset, "_obstacle", lambda *_: None)


def _passwords_stay():
    return mock.patch.object(Server, "awaits_config_drive", True)


WITHOUT = {
    "rebuild-doubts": _no_host_is_asked_about_disks,
    "rescue-doubts": _a_failed_rescue_is_forgotten,
    "reset-refusals": _any_server_may_be_reset,
    "spent-passwords": _passwords_stay,
}
