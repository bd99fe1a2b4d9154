"""What a heartbeat tells of commands, so that a ledger that lacks them is noticed."""

from hostler.model.guests import SeenCommand
from hostler.rpc.conductor import LATEST_COMMANDS
from tests.unit.compute_agent.rig import HOST, INTERVAL
from tests.unit.compute_agent.rig import command as unsigned


def command(operation, *arguments):
    return unsigned(operation, *arguments, signature=operation)


def test_a_heartbeat_names_the_newest_commands(rig):
    for name in "abcdef":
        rig.send(command("build", 1, name))
    rig.send(command("stop", 2, "f"), command("build", 1, "f"))
    rig.wait(INTERVAL)
    assert len(rig.conductor.latest) == LATEST_COMMANDS
    assert rig.conductor.latest[-2:] == (
        SeenCommand(HOST, "e", 1, "build"),
        SeenCommand(HOST, "f", 2, "stop"),
    )


def test_a_command_that_is_ignored_as_old_has_the_newer_one_named(rig):
    rig.send(command("build", 1))
    rig.send(command("destroy", 5))
    assert rig.boot().send(command("destroy", 2)) == []
    rig.wait(INTERVAL)
    assert rig.conductor.latest == (SeenCommand(HOST, "a", 5, "destroy"),)


def test_an_answer_from_the_journal_names_the_request_that_it_was_for(rig):
    [first] = rig.send(build := command("build", 1))
    assert (first.request_id, first.signature) == (build.request_id, "build")
    assert rig.boot().send(command("destroy", 1)) == [first]


def test_a_registration_hands_back_the_signatures_in_the_journal(rig):
    rig.send(command("build", 1))
    [guest] = rig.boot().conductor.registrations[-1].guests
    assert (guest.generation, guest.signature) == (1, "build")
