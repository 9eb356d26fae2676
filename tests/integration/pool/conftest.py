import pytest

from tests.support.pool import running_pool


@pytest.fixture
def pool():
    with running_pool() as running:
        yield running
