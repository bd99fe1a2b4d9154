import pytest

from tests.integration.ovn.traffic.site import open_site


@pytest.fixture(scope="module")
def site(request, tmp_path_factory):
    """A module's tests share it, each with projects of its own. Its `HOSTS` names the hosts."""
    with open_site(tmp_path_factory.mktemp("site"), request.module.HOSTS) as opened:
        yield opened


@pytest.fixture
def own(site):
    return site.project()
