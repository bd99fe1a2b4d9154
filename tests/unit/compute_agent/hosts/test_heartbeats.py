"""What a heartbeat tells of commands, so that a ledger that lacks them is noticed."""

from hostler.model.guests import SeenCommand
from hostler.rpc.conductor import LATEST_COMMANDS
from tests.unit.compute_agent.node import HOST, INTERVAL
from tests.unit.compute_agent.node import command as unsigned


def command(operation, *arguments):
    return unsigned(operation, *arguments, signature=operation)


def test_a_heartbeat_names_the_newest_commands(node):
    for name in "abcdef":
        node.send(command("build", 1, name))
    node.send(command("stop", 2, "f"), command("build", 1, "f"))
    node.wait(INTERVAL)
    assert len(node.conductor.latest) == LATEST_COMMANDS
    assert node.conductor.latest[-2:] == (
        SeenCommand(HOST, "e", 1, "build"),
        SeenCommand(HOST, "f", 2, "stop"),
    )


def test_a_command_that_is_ignored_as_old_has_the_newer_one_named(node):
    node.send(command("build", 1))
    node.send(command("destroy", 5))
    assert node.boot().send(command("destroy", 2)) == []
    node.wait(INTERVAL)
    assert node.conductor.latest == (SeenCommand(HOST, "a", 5, "destroy"),)


def test_an_answer_from_the_journal_names_the_request_that_it_was_for(node):
    [first] = node.send(build := command("build", 1))
    assert (first.request_id, first.signature) == (build.request_id, "build")
    assert node.boot().send(command("destroy", 1)) == [first]


def test_a_registration_hands_back_the_signatures_in_the_journal(node):
    node.send(command("build", 1))
    [guest] = node.boot().conductor.registrations[-1].guests
    assert (guest.generation, guest.signature) == (1, "build")
