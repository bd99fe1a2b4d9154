from contextlib import closing

import pytest

from tests.unit.compute_agent.node import ComputeNode


@pytest.fixture
def node(tmp_path):
    with closing(ComputeNode(tmp_path).boot()) as booted:
        yield booted
