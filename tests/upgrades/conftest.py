from contextlib import nullcontext

import pytest

from tests.support import services
from tests.upgrades.releases import RELEASES


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture(params=["sqlite", "pg", "maria"])
def empty_database(request, tmp_path):
    """Its URL."""
    with {
        "sqlite": lambda: nullcontext(f"sqlite:///{tmp_path}/empty.db"),
        "pg": services.postgresql_database,
        "maria": services.mariadb_database,
    }[request.param]() as url:
        yield url
