import pytest

from hostler.rpc.bus import NoReply, RemoteFailure


def read(api, server_id, expect, **arguments):
    body = {"os-getConsoleOutput": arguments}
    return api.member.post(f"/servers/{server_id}/action", body, expect=expect)


def test_lengths(api, land):
    server_id = api.member.boot()
    assert "no guest" in read(api, server_id, 409).message
    land(api, server_id)
    api.dispatcher.agents.console_log = lambda *_: "a\nb\nc\n"
    for length, output in [(-1, "a\nb\nc\n"), (0, ""), ("2", "b\nc"), (9, "a\nb\nc")]:
        assert read(api, server_id, 200, length=length).json == {"output": output}
    assert "length" in read(api, server_id, 400, length=-2).message


@pytest.mark.parametrize(
    ("error", "said"), [(NoReply, "did not answer"), (RemoteFailure, "could not read")]
)
def test_a_hosts_failure_is_told_without_its_name(api, land, error, said):
    def fail(host, _):
        raise error(host.name)

    api.dispatcher.agents.console_log = fail
    message = read(api, land(api, api.member.boot()), 503).message
    assert said in message and "host-1" not in message
