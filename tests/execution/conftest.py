import pytest

from tests.execution import tasks


@pytest.fixture
def shared(tmp_path):
    """The app of `tasks`, on a store of its own."""
    tasks.app.client.redirect(str(tmp_path / "betimes.db"))
    yield tasks.app
    tasks.app.close()
