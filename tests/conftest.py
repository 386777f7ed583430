import os
import signal

import pytest

from betimes import App
from tests.support import databases
from tests.support.clocks import ManualClock
from tests.support.receiver import Receiver
from tests.support.site import Site
from tests.support.workers import Workers


@pytest.fixture(autouse=True, scope="session")
def no_settings_from_outside():
    for name in [name for name in os.environ if name.startswith("BETIMES_")]:
        del os.environ[name]
    # A shell starts a background command with Ctrl-C ignored, and children would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def app(tmp_path):
    app = App(tmp_path / "betimes.db")
    yield app
    app.close()


@pytest.fixture
def time():
    return ManualClock()


@pytest.fixture
def still(tmp_path, time):
    """An app whose clock moves only when the test moves it."""
    app = App(tmp_path / "betimes.db", clock=time.clock)
    yield app
    app.close()


@pytest.fixture
def work():
    """Call with an app to run a worker on a thread of this process."""
    workers = Workers()
    yield workers.start
    workers.stop()


@pytest.fixture(scope="session")
def postgresql():
    with databases.postgresql() as server:
        yield server


@pytest.fixture
def url(postgresql):
    """An empty PostgreSQL database."""
    url = postgresql.create_database()
    yield url
    postgresql.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgresql"])
def db(request, tmp_path):
    """Where a new store of each kind may be made."""
    return (
        str(tmp_path / "either.db") if request.param == "sqlite" else request.getfixturevalue("url")
    )


@pytest.fixture
def either(db):
    """An app on each kind of store."""
    app = App(db)
    yield app
    app.close()


@pytest.fixture
def site(request, tmp_path):
    """A folder in which real `betimes` processes run. See `on_both_stores`."""
    is_cluster = getattr(request, "param", "sqlite") == "postgresql"
    with Site(tmp_path, request.getfixturevalue("url") if is_cluster else None) as site:
        yield site


@pytest.fixture
def receiver():
    """Call to start a webhook receiver on loopback."""
    receivers = []

    def start():
        receivers.append(Receiver())
        return receivers[-1]

    yield start
    for each in receivers:
        each.close()
