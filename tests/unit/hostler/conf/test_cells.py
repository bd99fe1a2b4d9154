import msgspec
import pytest

from hostler.cli.local import settings
from hostler.cli.local.service_files import ServiceFiles
from hostler.cli.local.state import StateDir
from hostler.conf import defaults
from hostler.conf.cells import declared_cells
from hostler.conf.fleet import parse_fleet
from hostler.conf.loading import load_files
from hostler.model.errors import ConfigError

MAIN = "[DEFAULT]\ntransport_url = redis://:s3cret@main\n[database]\nconnection = sqlite:////x\n"


def written(tmp_path, text):
    path = tmp_path / "hostler.conf"
    path.write_text(MAIN + text)
    return path


def test_a_cells_name_has_no_letter_case(tmp_path):
    conf = load_files("conductor", [written(tmp_path, "[Cell. East ]\ntransport_url = redis://e")])
    assert declared_cells(conf) == {"east": "redis://e"}
    fleet = "[hosts.a]\nvcpus = 1\nmemory_mb = 1024\ndisk_gb = 1\ncell = EAST"
    assert parse_fleet(fleet, tmp_path, defaults())[0].cell == "east"


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[cell.a]", "transport_url is required"),
        ("[cell.a]\ntransport_url =", "needs a value"),
        ("[cell.a]\ntransport_uri = redis://a", "did you mean transport_url"),
        (
            "[cell.a]\ntransport_url = amqp://:s3cret@a",
            r"line 6: \[cell.a\] transport_url is wrong",
        ),
        ("[cell.a]\ntransport_url = redis://u:s3cret@main:6379/0", r"the queues of \[DEFAULT\]"),
        ("[cell.a b]\ntransport_url = redis://a", "a cell's name must be"),
        ("[cell.Default]\ntransport_url = redis://a", r"is \[DEFAULT\] transport_url"),
        ("[cells.a]", "did you mean cell.a"),
        ("".join(f"[cell.c{k}]\ntransport_url = redis://c{k}\n" for k in range(65)), "limit is 64"),
    ],
    ids=range(9),
)
def test_a_wrong_cell_is_refused(tmp_path, text, problem):
    with pytest.raises(ConfigError, match=problem) as refusal:
        load_files("conductor", [written(tmp_path, text)])
    assert "s3cret" not in str(refusal.value)


def test_up_tells_an_agent_of_no_broker_but_its_own(tmp_path):
    overlay = written(tmp_path, "[cell.west]\ntransport_url = redis://west")
    changes = settings.changes(settings.UpOptions(config_files=(overlay,)))
    state = StateDir(tmp_path)
    state.create()
    wanted = msgspec.structs.replace(settings.Settings(), **changes)
    cells = {"east": "redis://east", "west": "redis://west"}
    ServiceFiles(state, wanted, "redis://:s3cret@main", cells).agent(3, 2, "east", first=3)
    path = state.config_file("compute-agent-3")
    agent = load_files("compute-agent", [path])
    assert (agent.transport_url, agent.simulated.agent_index) == ("redis://east", 0)
    assert path.read_text().count("redis://") == 1
