from msgspec.structs import replace

from conductor.api.compute import explanations
from hostler.model.servers import State
from tests.support import values


def test_a_server_that_runs_with_no_decision_on_record_was_adopted():
    server = replace(values.server(), state=State.ACTIVE, task=None, host="a", launched_at=1.0)
    assert explanations._decision(server, None, None, None)["outcome"] == "adopted"
