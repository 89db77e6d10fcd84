import pytest

from sharpcheck.coverage.members import read_api


@pytest.fixture(scope="session")
def api():
    return read_api()
