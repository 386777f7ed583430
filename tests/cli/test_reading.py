"""Commands that only read leave a folder and a database as they found them."""

import pytest
from click.testing import CliRunner

from betimes import App
from betimes.cli import main
from betimes.counter.database import Database

COUNTER = [["counter", "list-sites"], ["counter", "report", "example.com"], ["counter", "token"]]
OTHERS = [["jobs", "list"], ["jobs", "show", "1"], ["check", "examples.quickstart"], ["secret"]]


@pytest.mark.parametrize("command", COUNTER + OTHERS, ids=" ".join)
def test_no_store_is_created(site, db, command):
    before = set(site.folder.iterdir())
    result = site.run(*command, "--db", db)
    assert result.returncode == 1 and "there is no store at" in result.stderr
    assert set(site.folder.iterdir()) == before
    assert App(db).client.store.version() == 0


def test_a_store_of_jobs_does_not_get_the_counters_tables(either):
    either.jobs.count()
    for command in COUNTER:
        result = CliRunner().invoke(main, [*command, "--db", either.db])
        assert result.exit_code == 1 and "has no counter" in result.stderr
        assert not Database(either).exists()
