import pytest

from conductor.hosts.fencing import FenceCommand
from hostler.conf import defaults
from hostler.model.errors import ConfigError


def command(text, **options):
    return FenceCommand(defaults(fencing={"command": text, **options}))


def test_the_host_is_one_argument_and_no_shell_reads_it():
    assert command("test 'a; b' =").run("a; b") is None
    assert command("test 'a; b' =").run("a") == "It exited with 1."


def test_a_failure_quotes_the_end_of_the_output():
    failure = command("sh -c 'seq 100000; echo no reply from $0; exit 3'").run("a")
    assert failure.startswith("It exited with 3.")
    assert failure.endswith("100000 no reply from a'")
    assert len(failure) < 1100


def test_a_command_that_hangs_has_failed():
    assert command("sleep", timeout=0.01).run("600") == "It did not end in 0.01 s."


@pytest.mark.parametrize(("text", "said"), [("/no/such", "no program"), ("a 'b", "split")])
def test_a_command_that_cannot_run_is_refused_at_the_start(text, said):
    with pytest.raises(ConfigError, match=said):
        command(text)
