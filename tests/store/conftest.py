import pytest

from betimes.model.clock import SECOND
from betimes.store import open_store
from tests.support import databases


@pytest.fixture(params=["sqlite", "postgresql"])
def connect(request, tmp_path, time):
    """Call for a separate handle on the same store."""
    location = "jobs.db" if request.param == "sqlite" else request.getfixturevalue("url")
    handles = []

    def connect():
        handles.append(open_store(location, tmp_path, time.clock))
        return handles[-1]

    def follow():
        databases.set_clock(location, time.micros)
        for handle in handles:
            handle.now()

    if request.param == "postgresql":
        connect().now()
        follow()
        time.followers.append(follow)
    yield connect
    for handle in handles:
        handle.close()


@pytest.fixture
def store(connect):
    return connect()


@pytest.fixture
def join(store):
    joined = []

    def join(wake=lambda: None):
        joined.append(store.join(SECOND, ["task:a"], wake))
        return joined[-1]

    yield join
    for worker in joined:
        store.leave(worker)


@pytest.fixture
def worker(join):
    return join()
