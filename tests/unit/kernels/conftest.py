import pytest

from tests.unit.kernels.workshop import Workshop


@pytest.fixture(autouse=True)
def own_cache(own_cache):
    """For every test here."""


@pytest.fixture
def shop(tmp_path):
    return Workshop(tmp_path)
