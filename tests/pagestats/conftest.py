import pytest
from click.testing import CliRunner

from betimes.cli import main
from tests.support import databases


@pytest.fixture(scope="package")
def mariadb():
    with databases.mariadb() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql", "mariadb"])
def db(request, tmp_path):
    """The URL of an empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/pages.db"
    return request.getfixturevalue(request.param).create_database()


@pytest.fixture
def pages(tmp_path):
    (tmp_path / "pages").mkdir()
    return tmp_path.resolve() / "pages"


@pytest.fixture
def pagestats(tmp_path, monkeypatch):
    """Run the command in this process, which saves importing its libraries each time."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        arguments = ["pagestats", "--quiet", *map(str, arguments)]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        assert databases.PASSWORD not in result.output
        if status == 1:
            assert result.stderr.startswith("Error: ") and result.stderr.count("\n") == 1
        return result.output

    return run
