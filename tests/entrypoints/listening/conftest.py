import pytest


@pytest.fixture(scope="module")
def api(listening_api):
    return listening_api
