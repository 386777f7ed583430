import pytest

from tests.counter.support import Counter


@pytest.fixture
def counter(site):
    counter = Counter(site)
    counter.run("add-site", "example.com")
    return counter
