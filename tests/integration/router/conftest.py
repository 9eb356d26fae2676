import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.router import CustomPod, running_replica, running_router


@pytest.fixture(scope="session")
def shared_router(tmp_path_factory):
    with running_router(tmp_path_factory.mktemp("router")) as router:
        yield router


@pytest.fixture
def router(shared_router):
    yield shared_router
    shared_router.routes.clear()
    print(shared_router.log()[-3000:])


@pytest.fixture
def model(router):
    return router.new_model()


@pytest.fixture(scope="session")
def shared_replicas(tmp_path_factory):
    with (
        running_replica(tmp_path_factory.mktemp("first")) as first,
        running_replica(tmp_path_factory.mktemp("second")) as second,
    ):
        yield first, second


@pytest.fixture
def replicas(shared_replicas, pool):
    for replica in shared_replicas:
        replica.model.forget()
    yield shared_replicas
    for replica in shared_replicas:
        replica.model.open_gate()


@pytest.fixture
def pods(pool):
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(CustomPod()) for _ in range(3)]


@pytest.fixture
def pool():
    """The pods' fixtures ask for it, so that their gates open before it waits for its threads."""
    with ThreadPoolExecutor(32) as executor:
        yield executor
