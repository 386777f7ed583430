import pytest

from tests.support.proxies import Wire
from tests.support.site import Site


@pytest.fixture
def site(tmp_path, url):
    with Site(tmp_path, url) as site:
        yield site


@pytest.fixture
def wire(url):
    with Wire(url) as wire:
        yield wire
