from contextlib import closing

import pytest

from tests.unit.compute_agent.rig import ComputeNode


@pytest.fixture
def node(tmp_path):
    with closing(ComputeNode(tmp_path).boot()) as booted:
        yield booted
