import pytest

from tests.contrib.support import Project


@pytest.fixture
def project(site):
    return Project(site)
