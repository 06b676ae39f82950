import pytest

from tests.host.server import Server


@pytest.fixture
def server(bare):
    return Server(bare)
