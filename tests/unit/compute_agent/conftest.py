from contextlib import closing

import pytest

from tests.unit.compute_agent.rig import Rig


@pytest.fixture
def rig(tmp_path):
    with closing(Rig(tmp_path).boot()) as booted:
        yield booted
