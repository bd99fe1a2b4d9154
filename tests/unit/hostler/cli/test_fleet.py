import pytest

from hostler.cli import fleet
from hostler.cli.client import Refused
from hostler.cli.output import Terminal
from hostler.model.plans import Headroom, Loss, Margin

LOSS = Loss(name="h[1]", servers=5, stranded=2, reason="db\x1b[2J: It needs 4 vCPUs.")


class Client:
    def __init__(self, api):
        self.api = api

    def compute(self, method, path):
        response = self.api.admin.request(method, path)
        if response.status != 200:
            raise Refused(response.status, f"{response.message} (HTTP {response.status})")
        return response.json


@pytest.fixture
def api(make_api):
    return make_api()


def shown(api, capsys):
    fleet.show_headroom(Terminal(), fleet.fetch_headroom(Client(api)))
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("checked", "losses", "said"),
    [
        (9, (), "host: yes\n"),
        (9, (LOSS,), "no, 1 of 9 hosts would strand servers\n  h[1], 2 of 5 servers stranded. db"),
        (4, (LOSS,), "no, 1 would strand servers; time ran out after 4 of 9 hosts"),
        (4, (), "unknown; time ran out after 4 of 9 hosts"),
    ],
)
def test_it_says_yes_only_of_hosts_that_were_all_checked(api, capsys, checked, losses, said):
    hosts = Margin(total=9, checked=checked, failing=len(losses), losses=losses)
    api.dispatcher.scheduler.headroom = lambda: Headroom(
        hosts, Margin(total=0, checked=0, failing=0)
    )
    text = shown(api, capsys)
    assert said in text
    assert "rack" not in text and "\x1b" not in text


def test_with_no_scheduler_it_is_unknown(api, capsys):
    assert shown(api, capsys) == "Headroom is unknown. No scheduler answered.\n"
