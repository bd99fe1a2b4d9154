import pytest


@pytest.fixture(scope="module", autouse=True)
def cheap_hashes(cheap_hashes):
    """For every cloud that is started here."""
