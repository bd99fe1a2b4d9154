import pytest

from hostler.model.server_groups import GroupCheck, Peer
from tests.support import values
from tests.unit.compute_agent.node import HOST, brief, command

BUILD = command("build", in_hard_group=True)
DONE = [("a", 1, "done", "running")]
DECLINED = [("a", 1, "declined", None)]


def answer(node, policy, peers, limit=None):
    group = values.group(policy, max_server_per_host=limit)
    node.conductor.check = GroupCheck(group, tuple("abc"), tuple(Peer(*p) for p in peers.items()))


@pytest.mark.parametrize(
    ("policy", "limit", "peers", "planted", "named"),
    [
        ("anti-affinity", None, {}, "", None),
        ("anti-affinity", None, {"b": "far"}, "z", None),
        ("anti-affinity", None, {"a": HOST}, "", None),
        ("anti-affinity", None, {"b": HOST}, "", (HOST,)),
        ("anti-affinity", None, {"c": "far"}, "b", ("far", HOST)),
        ("anti-affinity", None, {"b": HOST}, "b", (HOST,)),
        ("anti-affinity", 2, {"b": HOST}, "b", None),
        ("anti-affinity", 2, {"b": HOST}, "c", (HOST, HOST)),
        ("affinity", None, {}, "", None),
        ("affinity", None, {"b": HOST}, "c", None),
        ("affinity", None, {"b": "far", "c": "far"}, "", ("far", "far")),
    ],
)
def test_the_verdict(node, caplog, policy, limit, peers, planted, named):
    answer(node, policy, peers, limit)
    for server_id in planted:
        node.hypervisor.plant(server_id)
    results = node.send(BUILD)
    assert brief(results) == (DECLINED if named else DONE)
    assert ("spawn" in node.runner.done) == (not named)
    if named:
        word = {"affinity": "Affinity", "anti-affinity": "Anti-affinity"}[policy]
        text = f"Build of instance a was re-scheduled: {word} instance group policy was violated."
        assert (results[0].message, results[0].named_hosts) == (text, named)
        assert text in caplog.text and "req-1" in caplog.text


def test_no_answer_of_a_group_means_go_ahead(node):
    assert brief(node.send(BUILD)) == DONE
    assert "check_group" in node.conductor.calls


@pytest.mark.parametrize(("enabled", "member"), [(False, True), (True, False)])
def test_no_upcall_is_made_unless_it_is_called_for(node, enabled, member):
    answer(node, "anti-affinity", {"b": HOST})
    assert (
        brief(node.boot(check_groups=enabled).send(command("build", in_hard_group=member))) == DONE
    )
    assert "check_group" not in node.conductor.calls


def test_a_guest_planted_while_a_build_waits_for_a_slot_is_seen(node):
    answer(node, "anti-affinity", {})
    node.runner.stalled = {"spawn"}
    node.send(command("build", 1, "x"), command("build", 1, "y"))
    node.send(BUILD)
    node.hypervisor.plant("b")
    node.runner.stalled = set()
    assert DECLINED[0] in brief(node.wait(0))


def test_an_unanswered_upcall_is_tried_again(node):
    node.conductor.silent = {"check_group"}
    assert node.send(BUILD) == node.wait(20) == []
    node.conductor.silent = set()
    assert brief(node.wait(1)) == DONE


def test_an_upcall_that_stays_unanswered_fails_closed(node):
    node.conductor.silent = {"check_group"}
    assert node.send(BUILD) == node.wait(29) == []
    assert brief(results := node.wait(1)) == DECLINED
    assert "[compute] group_check_timeout" in results[0].message
    assert "[workarounds] disable_group_policy_check_upcall" in results[0].message
    assert "/secret" in results[0].detail and "/secret" not in results[0].message


@pytest.mark.parametrize("upcall", ["in flight", "retrying"])
def test_a_destroy_does_not_wait_for_an_upcall(node, upcall):
    (node.runner.stalled if upcall == "in flight" else node.conductor.silent).add("check_group")
    node.send(BUILD)
    assert brief(node.send(command("destroy", 2))) == [("a", 2, "done", None)]
    node.runner.stalled, node.conductor.silent = set(), set()
    assert node.wait(60) == []
    assert node.hypervisor.guests() == {}
